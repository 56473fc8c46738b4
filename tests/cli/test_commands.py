"""Each command gives what the library gives."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal, norm

import gaussmix as gx
from gaussmix.files.formats import text


@pytest.fixture
def penguins():
    return pd.read_csv("penguins.csv")


def table(result):
    return pd.read_csv(io.StringIO(result.out))


def test_fit_says_what_it_used_and_skipped(cli):
    result = cli("fit penguins.csv -k 3")
    assert "342 rows" not in result.out  # the year is a value in the two rows with no other
    assert "Left out 'species', 'island', 'sex'" in result.err
    assert "looks like a year" in result.err
    result = cli("fit penguins.csv -k 3 --exclude year")
    assert "Skipped 2 of 344 rows" in result.err
    assert all(word in result.out for word in ("342 rows", "body_mass_g", "-5150.68", "BIC 10558.1"))


def test_the_printed_likelihood_is_that_of_the_printed_model(cli, penguins):
    fit = json.loads(cli("fit penguins.csv -k 3 --exclude year --json -o new.json").out)
    rows = penguins[fit["columns"]].dropna()
    parts = zip(fit["weights"], fit["means"], fit["covs"], strict=True)
    loglik = np.log(sum(w * multivariate_normal(mean, cov).pdf(rows) for w, mean, cov in parts)).sum()
    assert (fit["n_rows"], fit["k"], fit["covariance"], fit["converged"]) == (342, 3, "full", True)
    assert fit["loglik"] == pytest.approx(loglik, abs=1e-7)
    assert fit["bic"] == pytest.approx(44 * np.log(342) - 2 * loglik)
    assert json.loads(cli("show new.json --json").out) == fit


def test_fit_uses_rows_with_gaps(cli):
    Path("t.csv").write_text("a,b\n1,2\n2,NA\n,5\n4,4\n3,1\n", encoding="utf-8")
    fit = json.loads(cli("fit t.csv -k 1 --covariance diag --tol 1e-14 --json").out)
    assert (fit["n_rows"], fit["n_missing"]) == (5, 2)
    np.testing.assert_allclose(fit["means"], [[2.5, 3]], 1e-6)


@pytest.mark.parametrize(
    ("flags", "candidates"),
    [
        ("", 18),
        ("-k 1-3 --covariance full", 3),
        ("-k 2 --covariance all", 2),
        ("-k 1,2..3 --criterion icl", 6),
    ],
)
def test_fit_selects(flags, candidates, cli):
    np.savetxt("t.txt", gx.Mixture([0.5, 0.5], [0, 10], [1, 1]).sample(300, seed=0))
    fit = json.loads(cli(f"fit t.txt --json {flags}").out)
    assert (fit["k"], len(fit["selection"])) == (2, candidates)


def test_fit_takes_columns_by_name_or_position_and_weights(cli):
    Path("t.csv").write_text('"a,b",7,c,n\n1,9,0,3\n5,1,4,1\n', encoding="utf-8")
    fit = json.loads(
        cli("fit t.csv -k 1 --covariance diag --json --columns a,b --columns 7,2 --weight-column n").out
    )
    assert fit["columns"] == ["a,b", "7", "c"]
    np.testing.assert_allclose(fit["means"], [[2, 7, 1]])


def test_one_of_two_columns_of_a_name_is_left_out_by_position(cli):
    Path("t.csv").write_text("a,b,a\n1,2,7\n3,1,5\n5,6,9\n", encoding="utf-8")
    assert "--exclude 2" in cli("fit t.csv -k 1", status=1).err
    assert json.loads(cli("fit t.csv -k 1 --exclude 2 --json").out)["means"] == [[3, 3]]


def test_a_warning_names_a_flag(cli):
    result = cli("fit penguins.csv -k 2 --max-iter 1 --tol 0")
    assert "Warning: EM had not converged" in result.err
    assert "Raise --max-iter." in result.err


def test_fit_resumes_from_a_checkpoint(cli):
    line = "fit penguins.csv -k 2 --tol 0 --checkpoint c.json --json --max-iter"
    cli(line, "2")
    assert Path("c.json").exists()
    assert json.loads(cli(line, "5").out)["n_iter"] == 5


def test_show(cli):
    out = cli("show model.json --covariances").out
    assert all(word in out for word in ("10558.1", "body_mass_g", "Covariance of component 2"))


def test_predict_keeps_rows_and_cells_as_typed(cli, model, penguins):
    result = cli("predict model.json penguins.csv --probabilities")
    typed = Path("penguins.csv").read_text(encoding="utf-8").splitlines()
    assert [line.rsplit(",", 6)[0] for line in result.out.splitlines()] == typed
    rows = table(result)
    np.testing.assert_array_equal(rows.cluster, model.predict(penguins))
    np.testing.assert_allclose(rows.log_density, model.logpdf(penguins), atol=1e-12)
    np.testing.assert_allclose(rows.filter(like="probability_"), model.posterior(penguins), atol=1e-12)
    np.testing.assert_allclose(rows.probability, model.posterior(penguins).max(axis=1))
    assert "2 of 344 rows have no value" in result.err


ROW_COMMANDS = ["predict", "impute --sd", "condition --target body_mass_g"]


@pytest.mark.parametrize("command", ROW_COMMANDS)
def test_any_input_and_output_format_gives_the_same_rows(command, cli, penguins, monkeypatch):
    expected = table(cli(f"{command} model.json penguins.csv"))
    monkeypatch.setattr(text, "FIRST_BLOCK", 900)
    monkeypatch.setattr(text, "BLOCK", 900)
    penguins.to_csv("in.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    penguins.to_excel("in.xlsx", index=False)
    Path("in").mkdir()
    penguins[:100].to_parquet("in/9.parquet", index=False)
    penguins[100:].to_parquet("in/10.parquet", index=False)
    readers = {
        "out.csv.gz": pd.read_csv,
        "out.tsv": pd.read_table,
        "out.parquet": pd.read_parquet,
        "out.jsonl": lambda path: pd.read_json(path, lines=True),
    }
    for source in "in.csv", "in.xlsx", "in":
        for output, read in readers.items():
            assert cli(f"{command} model.json {source} -o {output}").out == ""
            rows = read(output).replace({"sex": {"": np.nan}})
            pd.testing.assert_frame_equal(rows, expected, check_dtype=False, rtol=1e-9)


def test_columns_are_matched_by_name_or_as_listed(cli, model, penguins):
    expected = model.predict(penguins)
    penguins.iloc[:, ::-1].rename(columns=lambda name: name.replace("_", " ").title()).to_csv("a.csv")
    penguins.set_axis(list("abcdefgh"), axis=1).to_csv("b.csv", index=False)
    penguins[list(model.names)].to_csv("c.csv", index=False, header=False, na_rep="NA")
    for arguments in "a.csv", "b.csv --file-columns c,d,e,f", "c.csv":
        np.testing.assert_array_equal(table(cli(f"predict model.json {arguments}")).cluster, expected)
    assert "lacks the model's column 'bill_length_mm'" in cli("predict model.json b.csv", status=1).err


def test_parquet_gets_numbers_as_numbers_and_codes_as_text(cli):
    gx.Gaussian(0, 1, names=["x"]).save("g.json")
    Path("t.csv").write_text("zip,id,n,x\n01234,12345678901234567,3,1\n99999,2,NA,2\n", encoding="utf-8")
    cli("predict g.json t.csv -o t.parquet")
    assert pd.read_parquet("t.parquet").iloc[0, :4].tolist() == ["01234", "12345678901234567", 3, 1]


def test_new_columns_do_not_take_an_old_name(cli):
    cli("predict model.json penguins.csv -o once.csv")
    assert list(table(cli("predict model.json once.csv")))[-6::3] == ["cluster", "cluster_2"]


def test_condition_on_values_is_the_closed_form(cli):
    gx.Gaussian([1, 2], [[4, 1], [1, 1]], names=["x", "y"]).save("g.json")
    y = json.loads(cli("condition g.json --given x=3 --quantiles 0.1 --json").out)["columns"]["y"]
    assert y == pytest.approx({"mean": 2.5, "sd": 0.75**0.5, "q0.1": norm.ppf(0.1, 2.5, 0.75**0.5)})
    assert cli("condition g.json --given x=3 --quantiles none").out.split() == [
        "mean",
        "sd",
        "y",
        "2.5",
        "0.866025",
    ]
    cli("condition g.json --given x=3 -o one.csv")
    assert pd.read_csv("one.csv").y_mean.item() == pytest.approx(2.5)


def test_condition_on_rows_predicts_what_the_file_lacks(cli, model, penguins):
    given = penguins[["flipper_length_mm", "species", "bill_length_mm"]]
    given.to_csv("t.csv", index=False)
    rows, conditional = table(cli("condition model.json t.csv")), model.conditional(list(given)[::2])
    np.testing.assert_allclose(rows[["bill_depth_mm_mean", "body_mass_g_mean"]], conditional.mean(given))
    np.testing.assert_allclose(rows["body_mass_g_q0.95"], conditional.quantile(given, [0.95])[:, 1, 0])


def test_impute_changes_only_gaps(cli):
    gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]], names=["x", "y"]).save("g.json")
    Path("t.csv").write_text("id,y,x,z\n007,NA,2.000,NA\n008,1e0,-999,\n009,0.10,3,4\n", encoding="utf-8")
    rows = [line.split(",") for line in cli("impute g.json t.csv --missing -999").out.splitlines()]
    assert [float(rows[1].pop(1)), float(rows[2].pop(2))] == pytest.approx([1, 0.5])
    assert rows == [
        ["id", "y", "x", "z"],
        ["007", "2.000", "NA"],
        ["008", "1e0", ""],
        ["009", "0.10", "3", "4"],
    ]
    draws = table(cli("impute g.json t.csv --missing -999 --draws 1000 --seed 0"))
    assert draws.draw.tolist() == list(range(1, 1001)) * 3
    assert (draws.y[:1000].mean(), draws.y[:1000].var()) == pytest.approx((1, 0.75), abs=0.1)
    assert set(draws.x[:1000]) == {2}


def test_sample(cli, model):
    result = cli("sample model.json -n 20000 --seed 1 --labels")
    rows = table(result)
    assert result.out == cli("sample model.json -n 20000 --seed 1 --labels").out
    np.testing.assert_allclose(rows.groupby("cluster").mean(), model.means, rtol=0.01)
    held = table(cli("sample model.json -n 5000 --seed 1 --given bill_depth_mm=15,0=45"))
    assert held.iloc[:, :2].drop_duplicates().to_numpy().tolist() == [[45, 15]]
    np.testing.assert_allclose(held.iloc[:, 2:].mean(), model.condition({0: 45, 1: 15}).mean, rtol=0.01)
    assert cli("sample model.json -n 0").out == ",".join(model.names) + "\n"


def test_every_command_works_without_names_or_a_record(cli):
    gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]).save("g.json")
    np.save("t.npy", [[2, np.nan], [0, 1]])
    Path("named.csv").write_text("k,p,q\nu,2,\nv,0,1\n", encoding="utf-8")
    Path("one.csv").write_text("2\n0\n", encoding="utf-8")
    assert "column 1" in cli("show g.json").out
    assert list(table(cli("sample g.json"))) == ["x0", "x1"]
    assert table(cli("predict g.json t.npy")).log_density[0] == pytest.approx(norm.logpdf(2))
    assert table(cli("impute g.json named.csv")).q[0] == pytest.approx(1)
    for known in "t.npy", "one.csv", "named.csv", "named.csv --file-columns p", "--given 0=2 -o t.csv":
        result = cli(f"condition g.json --target 1 {known}")
        assert (table(result) if result.out else pd.read_csv("t.csv")).x1_mean[0] == pytest.approx(1)


def test_a_file_with_no_rows_gives_a_header(cli):
    Path("t.csv").write_text(
        Path("penguins.csv").read_text(encoding="utf-8").splitlines()[0], encoding="utf-8"
    )
    for command in ROW_COMMANDS:
        assert len(cli(f"{command} model.json t.csv").out.splitlines()) == 1


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        ("penguins.csv --columns body_mass_g -o p.pdf", b"%PDF"),
        ("penguins.csv --kind regression --columns 2,3 -o p.PNG", b"\x89PNG"),
        ("--columns 0,1,2 -o p.svg", b"<?xml"),
    ],
)
def test_plot_formats(arguments, start, cli):
    cli(f"plot model.json {arguments}")
    assert Path(arguments.split()[-1]).read_bytes().startswith(start)


def test_plot_draws_the_rows_and_keeps_dollars_as_text(cli, monkeypatch):
    from matplotlib.figure import Figure

    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: (figures.append(self), save(self, *a, **k)))
    gx.Gaussian([0, 0, 0], np.eye(3), names=[r"$\oops$", "y", "absent"]).save("g.json")
    Path("t.csv").write_text("y,$\\oops$\n1,2\n-1,0.5\n", encoding="utf-8")
    cli(r"plot g.json t.csv --columns 0,1 --title $\nonsense$ -o p.png")
    ax = figures[0].axes[0]
    drawn = [*(c.get_offsets() for c in ax.collections), *(line.get_xydata() for line in ax.lines)]
    assert {(2, 1), (0.5, -1)} <= set(map(tuple, np.concatenate(drawn).tolist()))
    assert "oops" in ax.get_xlabel()


def test_fit_passes_on_the_choice_of_optimum_and_criterion(cli):
    rows = gx.open_files("penguins.csv", exclude="year")
    line = "fit penguins.csv --exclude year --covariance full --json"
    fit = json.loads(cli(f"{line} -k 5 --choose likelihood").out)
    assert fit["loglik"] == gx.fit(rows, 5, choose="likelihood").loglik
    fit = json.loads(cli(f"{line} -k 1-2 --criterion cv").out)
    assert fit["selection"] == gx.select(rows, [1, 2], covariance="full", criterion="cv").table
