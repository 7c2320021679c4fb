import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import pairwise

from sdrm import kernels
from sdrm._ridge import custom_kernels

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(7, 12)), RNG.normal(size=(5, 12))


@pytest.mark.parametrize("dim", [3, 12])
def test_closed_forms_match_scikit_learn(dim):
    a, b = A[:, :dim], B[:, :dim]
    np.testing.assert_allclose(kernels.Linear()(a, b), a @ b.T, rtol=1e-12)
    np.testing.assert_allclose(kernels.RBF(2)(a, b), pairwise.rbf_kernel(a, b, 1 / 8), rtol=1e-12)
    np.testing.assert_allclose(kernels.Laplace(2)(a, b), np.exp(-cdist(a, b) / 2), rtol=1e-12)
    np.testing.assert_allclose(
        kernels.Polynomial(3, offset=0.5, lengthscale=2)(a, b),
        pairwise.polynomial_kernel(a, b, degree=3, gamma=1 / 4, coef0=0.5),
        rtol=1e-12,
    )


def test_relu_kernels_match_the_arccosine_recursion():
    lengths = np.outer(np.linalg.norm(A, axis=1), np.linalg.norm(B, axis=1))
    covariance = tangent = A @ B.T
    for _ in range(6):
        angle = np.arccos(covariance / lengths)
        covariance = lengths * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / np.pi
        tangent = tangent * (1 - angle / np.pi) + covariance
    np.testing.assert_allclose(kernels.NNGP(6)(A, B), covariance, rtol=1e-12)
    np.testing.assert_allclose(kernels.NTK(6)(A, B), tangent, rtol=1e-12)


def test_a_wide_network_approaches_the_ntk():
    width = 20_000
    rng = np.random.default_rng(1)
    params = rng.normal(size=(width, 12)), rng.normal(size=width)

    def network(params, row):
        return params[1] @ jax.nn.relu(params[0] @ row) * (2 / width) ** 0.5

    limit = kernels.NTK(1)(A, B)
    error = kernels.EmpiricalNTK(network, params)(A, B) - limit
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(limit)


def test_empirical_ntk_averages_outputs_in_any_block_size(monkeypatch):
    model = eqx.nn.MLP(12, 3, 4, 1, key=jax.random.key(0))
    params, static = eqx.partition(model, eqx.is_array)

    def jacobian(rows):
        leaves = jax.jit(jax.jacobian(lambda p: jax.vmap(eqx.combine(p, static))(rows)))(params)
        return np.hstack([leaf.reshape(len(rows), -1) for leaf in jax.tree.leaves(leaves)])

    monkeypatch.setattr(custom_kernels, "_JACOBIAN_ENTRIES_AT_ONCE", 450)
    through_jit = jax.jit(lambda kernel: kernel)(kernels.EmpiricalNTK(model))
    left, right = np.split(jacobian(np.vstack([A, B])), [len(A)])
    np.testing.assert_allclose(through_jit(A, B), left @ right.T / 3, rtol=1e-11)


@pytest.mark.parametrize("kernel", [kernels.Laplace(2.0), kernels.NTK(2)], ids=["laplace", "ntk"])
def test_equal_opposite_and_zero_rows_have_exact_values_and_finite_gradients(kernel, precision):
    rows = jnp.asarray(np.vstack([A, A[:1], -A[:1], 0 * A[:1]]))
    gram = kernel(rows, rows)
    diagonal = 1 if isinstance(kernel, kernels.Laplace) else 3 * np.sum(np.square(rows), axis=1)
    assert gram.dtype == precision
    np.testing.assert_allclose(np.diagonal(gram), diagonal, rtol=10 * np.finfo(precision).eps)
    assert np.isfinite(jax.jit(jax.grad(lambda rows: kernel(rows, rows).sum()))(rows)).all()


def test_distances_survive_a_large_offset_in_float32():
    far = (A + 1000).astype(np.float32)
    np.testing.assert_allclose(kernels.RBF(3)(far, far), kernels.RBF(3)(A, A), atol=1e-4)


def test_rbf_keeps_its_curvature_at_equal_rows():
    hessian = jax.jit(jax.hessian(lambda row: kernels.RBF(2.0)(row[None], B)[0, 0]))(B[0])
    np.testing.assert_allclose(hessian, -np.eye(12) / 4, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.RBF(0), "lengthscale must be positive"),
        (lambda: kernels.NTK(0), "depth must be a whole number"),
        (lambda: kernels.Linear()(A, B[:, :3]), r"\(7, 12\) and \(5, 3\)"),
        (lambda: kernels.EmpiricalNTK(jnp.tanh), "no float arrays"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_scikit_learn_fits_with_a_kernel_object_that_shows_its_values():
    kernel, y = kernels.RBF(2.0), A[:, 0]
    ours, theirs = KernelRidge(kernel=kernel), KernelRidge(kernel="rbf", gamma=1 / 8)
    np.testing.assert_allclose(clone(ours).fit(A, y).predict(B), theirs.fit(A, y).predict(B))
    assert repr(kernel) == "RBF(lengthscale=2)"


def test_a_users_kernel_is_lowered_at_full_precision():
    class Subclass(kernels.AbstractKernel):
        def evaluate(self, a, b):
            return a @ b.T

    for kernel in Subclass(), custom_kernels.Custom(lambda a, b: a @ b.T):
        program = jax.jit(jax.grad(lambda a, k=kernel: k(a, a).sum())).lower(np.float32(A))
        products = [line for line in program.as_text().splitlines() if "dot_general" in line]
        assert products and all("HIGHEST" in line for line in products)
