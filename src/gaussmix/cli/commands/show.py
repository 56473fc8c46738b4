"""``gaussmix show``"""

import click

from gaussmix.cli import options


@click.command(cls=options.Command, short_help="Print a saved model.")
@options.model_argument
@click.option("--covariances", is_flag=True, help="Print each component's covariance matrix too.")
@options.json_option
def show(model_path: str, covariances: bool, as_json: bool) -> None:
    """Print MODEL's components, as mean ± standard deviation, and the record of its fit if it has one.

    For a learned model, print what was decided about each column.

    \b
    Examples:
      gaussmix show model.json
      gaussmix show model.json --json | jq .weights
    """
    from gaussmix.cli.report import print_model
    from gaussmix.models import model_file
    from gaussmix.models.mixture import as_mixture

    model, record = model_file.read(model_path)
    print_model(as_mixture(model), record or {}, covariances, as_json)
