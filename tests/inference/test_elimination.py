import numpy as np
import pytest
from scipy import linalg

from posterity.inference.latent import sparse_design
from posterity.inference.latent.elimination import Factorization
from posterity.inference.latent.sparse_design import DesignBlock, SparseDesign


def expand_block(block):
    indicators = block.levels == np.arange(block.level_count)[:, None]
    return (block.matrix[:, None] * indicators).reshape(-1, len(block.levels))


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("shapes", "eliminated_count"),
    [([(2, 9)], 1), ([(1, 9), (3, 9), (1, 4), (2, 3)], 2), ([(5, 1)], 0), ([(1, 30), (2, 26)], 1)],
)
def test_the_factorization_agrees_with_dense_algebra(shapes, eliminated_count, is_sparse, monkeypatch):
    if is_sparse and eliminated_count:
        monkeypatch.setattr(sparse_design, "_MIN_SPARSE_SAVING", 0)
        monkeypatch.setattr(sparse_design, "_SPARSE_SLOWDOWN", 0)
        monkeypatch.setattr(sparse_design, "_MAX_DENSE_INDICATORS", 0)
    rng, row_count = np.random.default_rng(0), 60
    levels = {count: rng.permutation(np.arange(row_count) % count) for _, count in shapes}
    blocks = [DesignBlock(rng.normal(size=(size, row_count)), levels[count], count) for size, count in shapes]
    trailing = rng.normal(size=(3, row_count))
    design = SparseDesign(blocks, eliminated_count, [DesignBlock.from_matrix(trailing)])
    weights, factors = rng.uniform(1, 2, (2, row_count)), [rng.normal(size=(2, k, k)) for k, _ in shapes]
    result = Factorization(design.structure, design.assemble(weights[None, None]), factors)
    assert (design.structure.pattern is not None) == (is_sparse and eliminated_count > 0)

    columns = np.vstack([expand_block(block) for block in blocks])
    vectors = rng.normal(size=(2, len(columns), 2))
    for point in range(2):
        factor = linalg.block_diag(
            *(np.kron(f[point], np.eye(b.level_count)) for f, b in zip(factors, blocks, strict=True))
        )
        scaled = factor.T @ columns
        precision = scaled * weights[point] @ scaled.T + np.eye(len(columns))
        cross = scaled * weights[point] @ trailing.T
        expected = {
            "determinant": np.linalg.slogdet(precision)[1],
            "solution": np.linalg.solve(precision, vectors[point]),
            "regression": np.linalg.solve(precision, cross),
            "schur": trailing * weights[point] @ trailing.T - cross.T @ np.linalg.solve(precision, cross),
            "variances": np.diag(factor @ np.linalg.solve(precision, factor.T)),
            "predictor": vectors[point, :, 0] @ columns,
            "gradient": columns @ weights[point],
        }
        actual = {
            "determinant": result.log_determinant,
            "solution": result.solve(vectors),
            "regression": result.regress_trailing(np.eye(3)),
            "schur": result.trailing_products,
            "variances": result.compute_variances(),
            "predictor": design.compute_predictors(vectors[..., 0], 1)[0],
            "gradient": design.compute_gradient(weights[None]),
        }
        for name, values in expected.items():
            np.testing.assert_allclose(actual[name][point], values, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("point_count", [1, 300])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(("effect_count", "retained_levels"), [(1, 4), (2, 3), (2, 60)])
def test_classes_of_equal_levels_leave_the_factorization_unchanged(
    effect_count, retained_levels, is_sparse, point_count, monkeypatch
):
    if is_sparse:
        monkeypatch.setattr(sparse_design, "_MIN_SPARSE_SAVING", 0)
        monkeypatch.setattr(sparse_design, "_SPARSE_SLOWDOWN", 0)
    rng, sizes = np.random.default_rng(1), np.tile([3, 5, 8], 6)
    levels, times = np.repeat(np.arange(18), sizes), np.concatenate([np.arange(size) for size in sizes])
    blocks = [
        DesignBlock(times ** np.arange(effect_count)[:, None] * 1.0, levels, 18),
        DesignBlock(np.ones((1, 96)), rng.permutation(np.arange(96) % retained_levels), retained_levels),
    ]
    design = SparseDesign(blocks, 1, [DesignBlock.from_matrix(rng.normal(size=(2, 96)))])
    equations = design.assemble(np.ones((1, 1, 1, 96)))
    classified = equations.classify_levels(design.structure.pattern)
    assert classified.classes.counts.tolist() == [6, 6, 6]

    factors = [rng.normal(size=(point_count, size, size)) for size in (effect_count, 1)]
    actual = Factorization(design.structure, classified, factors)
    expected = Factorization(design.structure, equations, [factor[-1:] for factor in factors])
    vectors = rng.normal(size=(1, expected.size, 2))
    np.testing.assert_allclose(actual.log_determinant[-1], expected.log_determinant[0])
    np.testing.assert_allclose(actual.trailing_products[-1], expected.trailing_products[0])
    solved = actual.solve(vectors.repeat(point_count, axis=0))
    np.testing.assert_allclose(solved[-1], expected.solve(vectors)[0], atol=1e-10)
