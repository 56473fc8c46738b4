import numpy as np
import pandas as pd

import gaussmix as gx


def test_a_sparse_pandas_column_is_its_values():
    model = gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]], names=["a", "b"])
    dense = pd.DataFrame({"a": [1.0, 0.0, np.nan], "b": [1.0, 2.0, 4.0]})
    sparse = dense.astype({"a": pd.SparseDtype(float, 0.0)})
    np.testing.assert_array_equal(model.logpdf(sparse), model.logpdf(dense))
    np.testing.assert_allclose(model.impute(sparse).a, [1, 0, 2])
