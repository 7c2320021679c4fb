"""Every traceable public function gives one answer: plain, and under `jit`, `vmap` and `grad`.

A row makes its calls from one number. The plain calls in float64 are the reference, and their
differences that of the gradient. A function that no row calls, and that is not eager, fails here.
"""

import functools
import inspect
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import sdrm
from sdrm import GaussianLayer, Spectrum, Task, free, kernels

pytestmark = pytest.mark.filterwarnings("ignore:.*effective dimension")

DRAWS = np.random.default_rng(0)
POINTS = DRAWS.uniform(1.1, 1.4, 2).astype(np.float32).astype(float)
X, Y = DRAWS.normal(size=(24, 3)), DRAWS.normal(size=24)
TEACHER, LEVELS = [1.0, -0.5, 0.25], np.array([1.0, 0.4, 0.1])
ROWS = {}


def row(function=None, *, differentiable=True):
    if function is None:
        return functools.partial(row, differentiable=differentiable)
    ROWS[function.__name__] = function, differentiable
    return function


def times(a, values):
    return a * jnp.asarray(values, jnp.result_type(a))


def flat(a):
    return Task.from_spectrum([a, 0.2], [1.0, 0.5], [30, 70], noise=0.3)


def matrices(a):
    return Task.from_covariance(times(a, np.diag(LEVELS)), TEACHER, 0.2)


def sources(a):
    return sdrm.Mixture(times(a, [LEVELS, LEVELS[::-1]]), TEACHER, [0.1, 0.3])


@row
def spectra(a):
    law, listed = Spectrum.power_law(a, 500, scale=a), Spectrum.from_eigenvalues([a, 0.1], [2, 3])
    lagged = [
        Spectrum.exponential_correlation(a, 4),
        Spectrum.power_law_correlation(a, 4),
        Spectrum.from_autocorrelation([a, 0.3]),
    ]
    kappa = a / 100
    sums = [f(kappa) for f in (listed.df1, listed.df2, listed.dof2, listed.learnability)]
    return law.dof1(kappa), law.expand(3), listed.expand(3), sums, [x.eigenvalues for x in lagged]


@row
def tasks(a):
    task, x, others = flat(a), times(a, X), jnp.asarray(X[:3, :2], jnp.result_type(a))
    made = [
        Task.from_data(x, times(a, Y)),
        Task.from_feature_map(times(a, LEVELS), TEACHER, others, feature_noise=0.1),
        Task.isotropic(task.spectrum, signal=a),
        Task.on_sphere(kernels.RBF(a), 5, [0.0, 1.0], degrees=2),
    ]
    sums = [f(a / 9) for f in (task.df1, task.df2, task.tf1, task.tf2, task.sums)]
    drawn = matrices(a).sample(jax.random.key(0), 2)
    return sums, task.learnability(a), drawn, [each.spectrum.trace for each in made]


@row
def predictions(a):
    model = Task.power_law(a, 0.4, noise=0.01), [40.0, 900.0], 1e-3, [GaussianLayer(200 * a)]
    return sdrm.predict(*model), sdrm.predict_ensemble(*model, members=a, bags=2).test_error


@row
def layers(a):
    chain = [sdrm.OrthogonalLayer(70 * a), sdrm.NonlinearLayer(60, jnp.tanh, gain=a)]
    return sdrm.equivalent_ridge(flat(a), 40, a / 100, chain), sdrm.plateaus(flat(a), 40, 0.1)


@row
def fitted_weights(a):
    weights = sdrm.predict_weights(matrices(a), 5, 0.1)
    classes = sdrm.predict_classification(matrices(a), 5, 0.1)
    return weights.mean, weights.excess_error_on(times(a, LEVELS[::-1])), classes.error_rate


@row
def best_ridge(a):
    return sdrm.optimal_ridge(flat(a), 60)


@row
def least_sizes(a):
    return sdrm.samples_needed(flat(a), 0.6, 0.05), sdrm.width_needed(flat(a), 0.9, 400, 0.05)


@row
def mixtures(a):
    pooled = sdrm.Mixture.from_data([(times(a, X), times(a, Y)), (times(a, X[::2]), Y[::2])])
    return sdrm.predict_mixture(sources(a), [4, 6], 0.1), jnp.sum(pooled.spectra**2)


@row
def budgets(a):
    return sdrm.best_mixture(sources(a), 20, [1.0, 0.5], 0.1).test_error


@row
def training(a):
    run = sdrm.SGD(times(a, [3, 50, 2000]), a / 20, 8 * a)
    found = sdrm.predict_training(flat(a), 60 * a, 0, [GaussianLayer(40)], optimizer=run)
    return found.test_error, found.train_error


@row
def training_by_a_rule(a):
    rule = optax.sgd(lambda step: a / 50 * (1 - step / 64), momentum=a / 2)
    run = sdrm.predict_training(flat(1.0), 60, 0, optimizer=sdrm.Optax(rule, 40, 8, average=a / 2))
    return run.test_error, run.train_error


@row
def convex_losses(a):
    return sdrm.predict_classification(flat(a), 90, a / 100, loss=lambda h: jax.nn.softplus(-a * h))


@row
def learning_rate(a):
    return sdrm.largest_learning_rate(flat(a), 60, batch_size=8)


@row
def stopping(a):
    task, flow = Task.from_spectrum([1.2, 0.2], [1.0, 0.5], [30, 70], a / 4), sdrm.GradientFlow(1e4)
    best = sdrm.optimal_stopping(task, 90, 0, optimizer=flow)
    return best, sdrm.steps_needed(task, 1.3, 90, 0, optimizer=flow)


@row(differentiable=False)
def batch_size(a):
    return sdrm.critical_batch_size(flat(1.2), a / 1.2, 200)


@row
def simulated_fits(a):
    options = {"key": 0, "trials": 2, "decompose": False}
    real = sdrm.simulate(matrices(a), 6, a / 10, [GaussianLayer(2)], **options).mean
    return real.test_error, real.kappa


@row
def simulated_weights(a):
    weights = sdrm.simulate_weights(matrices(a), 6, 0.1, key=0, trials=2).mean
    pooled = sdrm.simulate_mixture(sources(a), [3, 4], 0.1, key=0, trials=2).mean
    return weights.excess_error_on(LEVELS[::-1]), pooled.test_error


@row
def simulated_runs(a):
    options, run = {"key": 0, "trials": 2}, sdrm.GradientDescent(3, a / 5)
    classes = sdrm.simulate_classification(matrices(1.0), 6, a / 10, test_samples=8, **options)
    runs = sdrm.simulate_training(matrices(a), 6, 0, optimizer=run, decompose=False, **options)
    return runs.mean.test_error, classes.mean.test_error


@row
def risks(a):
    x, y = times(a, X), times(a, Y)
    risk = sdrm.estimate_risk(x, y, a / 10, kernel=kernels.RBF(2.0))
    return risk.gcv, risk.loo, risk.kappa, sdrm.risk_loss(x, y, a / 10)


@row
def kernel_matrices(a):
    named = kernels.Linear(), kernels.RBF(a), kernels.Laplace(a), kernels.Polynomial(offset=a)
    tangent = kernels.EmpiricalNTK(lambda w, x: jnp.tanh(x @ w), times(a, TEACHER))
    each = *named, kernels.NNGP(2), kernels.NTK(2), tangent
    return [kernel(times(a, X[:2]), times(a, X[1:3])) for kernel in each]


@functools.cache
def pilot(x64):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 30)) / np.arange(1, 31)
    return sdrm.forecast(x, x.sum(1) + 0.5 * rng.normal(size=200))


@row
def forecasts(a):
    found = pilot(jax.config.jax_enable_x64)
    outlook, gain = found.predict(400 * a, a / 100), found.gain(400 * a, ridge=a / 100)
    return outlook.test_error, outlook.high, found.score(400 * a, "r2", a / 100).value, gain.value


@row
def forecast_needs(a):
    found = pilot(jax.config.jax_enable_x64)
    run = found.predict_training(300, optimizer=sdrm.GradientFlow(10 * a))
    return found.samples_needed(0.4 * a, 0.01).samples, run.test_error


@row
def densities(a):
    law = free.Wishart(a / 4)
    return law.density(a), law.cdf(a), law.quantile(a / 3), law.stieltjes(a + 1j).imag


@row
def transforms(a):
    law = free.Wishart(a / 4)
    along = [law.df1(a), law.df2(a), law.s_transform(-a / 4), law.zeta(-a / 4), law.r_transform(-a)]
    series = law.moments(3), law.compress(0.5).free_cumulants(3)
    # Each dtype has its own draws.
    drawn, unit = (free.Wigner(x).sample(jax.random.key(0), 2) for x in (a, 1.0))
    return along, law.t_transform(-a).real, series, drawn / unit


@row
def equivalents(a):
    matrix, law = times(a, np.diag(LEVELS)), free.Wishart(a / 4)
    added = free.sum_equivalent(matrix, free.Wigner(a), a + 1j)
    multiplied = free.product_equivalent(matrix, law, a + 1j)
    return (
        free.ridge_equivalent(matrix, law, a).kappa,
        abs(added.argument),
        abs(multiplied.argument),
    )


def numbers(result, xp):
    leaves = [x for x in jax.tree.leaves(result) if x.dtype.kind in "fc"]
    return xp.concatenate([xp.real(xp.ravel(xp.asarray(x))) for x in leaves])


def plain(function, points):
    return np.array([numbers(function(jnp.asarray(a)), np) for a in points])


# Rows are compiled in float32, which is what users run, and these in float64 too.
IN_BOTH = "predictions", "mixtures", "risks"
# These search the curve that `training` compiles, and take a minute each.
# ALL_ROUTES=1 compiles every row in both, which takes five minutes more.
PLAIN_ONLY = "stopping", "batch_size"


@pytest.mark.parametrize("name", ROWS)
def test_routes_agree(name):
    (function, differentiable), step = ROWS[name], 1e-4
    want = plain(function, POINTS)
    assert np.isfinite(want).all()
    # Each output counts alike, with the sign that keeps its slope from cancelling another's.
    weights = np.random.default_rng(0).uniform(0.5, 1, want.shape) / np.maximum(abs(want), 1e-3)
    rises = 0 * want
    if differentiable:
        rises = (plain(function, POINTS + step) - plain(function, POINTS - step)) / (2 * step)
    weights = weights * np.where(rises < 0, -1, 1)

    def total(a, weights):
        values = numbers(function(a), jnp)
        return jnp.sum(values * weights), values

    route = jax.jit(jax.vmap(jax.grad(total, has_aux=True) if differentiable else total))
    with jax.enable_x64(False):
        assert_allclose(plain(function, POINTS), want, 1e-3, 1e-6)
    compiled = 2 if name in IN_BOTH or os.environ.get("ALL_ROUTES") else int(name not in PLAIN_ONLY)
    for dtype, tolerance in [("float32", 1e-3), ("float64", 1e-7)][:compiled]:
        with jax.enable_x64(dtype == "float64"):
            slopes, values = route(POINTS, weights)
        assert values.dtype == dtype
        assert_allclose(values, want, tolerance, tolerance * 1e-3, err_msg=dtype)
        if differentiable:
            assert_allclose(slopes, np.sum(weights * rises, 1), max(tolerance, 1e-5), err_msg=dtype)


def traceable():
    """The public functions and methods that do not call themselves eager."""
    conversions = "to_pandas", "to_xarray", "raise_if_failed", "interval", "stderr"
    found = set()
    for space in sdrm, free, kernels, sdrm.scaling:
        for item in (getattr(space, name) for name in space.__all__):
            if inspect.isclass(item) and space is not sdrm.scaling:
                names = [x for x in dir(item) if x[0] != "_" and x not in conversions]
                found |= {getattr(item, x) for x in names if inspect.isfunction(getattr(item, x))}
            elif inspect.isfunction(item):
                found.add(item)
    # Layers' own methods are for subclasses, and are reached through these calls.
    found = {x for x in found if x.__name__ not in ("stage", "draw")}
    abstract = {x for x in found if getattr(x, "__isabstractmethod__", False)}
    return {inspect.unwrap(x) for x in found - abstract if "Eager" not in (x.__doc__ or "")}


def test_every_traceable_function_has_a_row():
    called = set()
    sys.setprofile(lambda frame, event, argument: called.add(frame.f_code))
    try:
        for function, _ in ROWS.values():
            function(jnp.asarray(POINTS[0]))
    finally:
        sys.setprofile(None)
    assert len(traceable()) > 70
    assert not sorted(x.__qualname__ for x in traceable() if x.__code__ not in called)
