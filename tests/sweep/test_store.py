import json
import shutil
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
import xarray as xr
import zarr

import sdrm

FORMAT_1 = Path(__file__).with_name("format-1.zip")


def run(store, task=None, **changes):
    """The sweep whose first two chunks of three are in format-1.zip."""
    task = task or sdrm.Task.from_spectrum([1.0], [1.0], [100], 0.25)
    options = {"samples": [200, 300, 500], "ridge": [0.0, 1e6], "fields": ["test_error"]}
    options |= {"reduce": {"ridge": "best"}, "chunk": 2}
    return sdrm.sweep(task, store=store, **options | changes)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def unfinished(tmp_path):
    shutil.unpack_archive(FORMAT_1, tmp_path / "sweep.zarr")
    return tmp_path / "sweep.zarr"


def test_format_1_opens_in_xarray_and_resumes(unfinished):
    before = xr.open_zarr(unfinished).load()
    assert (before.sdrm_format, int(before.chunks_done), before.attrs["chunks"]) == (1, 2, 3)
    assert json.loads(before.attrs["sweep"])["numbers"] == {"noise": 0.25}
    assert xr.open_zarr(unfinished, group="model").multiplicities.values.tolist() == [100]
    assert before.status.values.tolist() == [0, 0, -1]
    np.testing.assert_allclose(before.test_error, [0.5, 0.375, np.nan])

    steps = []
    after = run(unfinished, chunk=1000, progress=lambda *step: steps.append(step))
    assert steps == [(2, 3), (3, 3)]
    np.testing.assert_allclose(after.test_error, [0.5, 0.375, 0.3125])


def test_a_store_holds_what_memory_does_and_is_not_computed_twice(tmp_path):
    stored = run(tmp_path / "new.zarr")
    xr.testing.assert_equal(stored.drop_vars("chunks_done"), run(None))
    before = contents(tmp_path)
    run(tmp_path / "new.zarr", progress=lambda done, total: done == total or pytest.fail("redone"))
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("changes", "culprit"),
    [
        ({"samples": [200, 300, 501]}, "samples"),
        ({"ridge": [1e-20, 1e6]}, "ridge"),
        ({"fields": ["bias"]}, "fields"),
        ({"reduce": {"ridge": "min"}}, "reduce"),
        ({"bags": 2}, "scalars"),
        ({"features": [sdrm.GaussianLayer(5)]}, "layers"),
        ({"task": sdrm.Task.from_spectrum([1.0], [1.0], [100], 0.26)}, "noise"),
        ({"task": sdrm.Task.from_spectrum([1.01], [1.0], [100], 0.25)}, "eigenvalues"),
    ],
)
def test_a_different_sweep_is_refused_and_nothing_is_touched(unfinished, changes, culprit):
    before = contents(unfinished)
    with pytest.raises(ValueError, match=rf"different sweep \(it differs in {culprit}\)"):
        run(unfinished, **changes)
    assert contents(unfinished) == before


def test_activations_are_told_apart_by_their_values(tmp_path):
    def stop(done, total):
        raise InterruptedError

    def start(activation):
        run(tmp_path / "a.zarr", features=[sdrm.NonlinearLayer(9, activation)], progress=stop)

    with pytest.raises(InterruptedError):
        start(lambda z: jax.nn.relu(z))
    with pytest.raises(ValueError, match="layer_1_activation"):
        start(lambda z: jax.nn.tanh(z))


def test_overwriting_replaces_a_store_but_nothing_else(unfinished, tmp_path):
    replaced = run(unfinished, samples=[600, 300, 200], overwrite=True)
    np.testing.assert_allclose(replaced.test_error, [0.3, 0.375, 0.5])
    assert list(tmp_path.iterdir()) == [unfinished]

    (tmp_path / "thesis.tex").write_text("mine")
    zarr.create_group(tmp_path / "other.zarr")
    before = contents(tmp_path)
    for path in (tmp_path, tmp_path / "thesis.tex", tmp_path / "other.zarr"):
        with pytest.raises(ValueError, match="is not a sweep's store"):
            run(path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_later_format_is_refused(unfinished):
    zarr.open_group(unfinished, use_consolidated=False).attrs["sdrm_format"] = 2
    with pytest.raises(ValueError, match="upgrade sdrm"):
        run(unfinished)


def test_a_store_that_cannot_be_written_is_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match="cannot write"):
        run(tmp_path / "absent" / "a.zarr")
    axis = np.arange(1, 1e6)
    with pytest.raises(ValueError, match="GB free"):
        run(tmp_path / "a.zarr", samples=axis, ridge=axis, noise=axis, reduce=None)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_writer_is_refused_while_the_first_lives(unfinished, overwrite):
    def intrude(done, total):
        with pytest.raises(ValueError, match="being written by another sweep"):
            run(unfinished, samples=[600, 700, 800], overwrite=overwrite)

    np.testing.assert_allclose(run(unfinished, progress=intrude).test_error, [0.5, 0.375, 0.3125])


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(file.read_bytes()[:-3]),
        lambda file: file.write_bytes(file.read_bytes()[::-1]),
    ],
    ids=["missing", "empty", "cut short", "altered"],
)
def test_only_damaged_chunks_are_computed_again(unfinished, damage):
    whole = run(unfinished).load()
    for file in ("test_error/c/0", "status/c/2"):
        damage(unfinished / file)
    steps = []

    def watch(done, total):
        steps.append((done, int(zarr.open_array(unfinished / "chunks_done")[()])))

    with pytest.warns(UserWarning, match="2 of its chunks are missing or damaged"):
        xr.testing.assert_equal(run(unfinished, progress=watch), whole)
    assert steps == [(1, 0), (2, 2), (3, 3)]

    damage(unfinished / "chunks_done/c")
    xr.testing.assert_equal(run(unfinished), whole)


@pytest.mark.parametrize("file", ["model/eigenvalues/c/0", "test_error/zarr.json"])
def test_a_damaged_description_is_refused_until_it_is_overwritten(unfinished, file):
    (unfinished / file).write_bytes(b"{")
    with pytest.raises(ValueError, match="is damaged; ask to overwrite"):
        run(unfinished)
    np.testing.assert_allclose(run(unfinished, overwrite=True).test_error, [0.5, 0.375, 0.3125])


K = np.arange(1.0, 201)


def begun(store, task=None, **changes):
    """Creates or checks the store, and computes nothing."""

    def stop(done, total):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        run(store, task, progress=stop, **changes)


def listed(eigenvalues=K**-8, power=K**-8, counts=None):
    return {"task": sdrm.Task.from_spectrum(eigenvalues, power, counts)}


def nonlinear(activation=jax.nn.relu, **options):
    return {"features": [sdrm.NonlinearLayer(9, activation, **options)]}


class Own(sdrm.AbstractLayer):
    settings: object = eqx.field(static=True)

    def stage(self, inputs):
        return sdrm.GaussianLayer(self.width).stage(inputs)

    def draw(self, key, shape, inputs, entries):
        return sdrm.GaussianLayer(self.width).draw(key, shape, inputs, entries)


def own(settings):
    return {"features": [Own(9, settings)]}


@pytest.mark.filterwarnings("ignore:.*effective dimension")
@pytest.mark.parametrize(
    ("make", "first", "second", "culprit"),
    [
        (listed, [], [K**-8 * np.where(K > 190, 1.01, 1)], "eigenvalues"),
        (listed, [], [K**-8, K**-8 * (K < 190)], "target_power"),
        (listed, [[1, 1], [1, 1], [10, 1e16]], [[1, 1], [1, 1], [11, 1e16]], "multiplicities"),
        (lambda n: nonlinear(degrees=n), [3], [None], "layer_1_degrees"),
        (nonlinear, [], [jax.nn.relu6], "layer_1_activation_values"),
        (own, [jax.nn.relu], [jax.nn.tanh], "layer_1_settings_values"),
        (own, [frozenset("a")], [frozenset("b")], "layer_1_settings"),
        (own, [(1, "a")], [None], "layer_1_settings"),
    ],
)
def test_every_part_of_the_model_is_compared(tmp_path, make, first, second, culprit):
    begun(tmp_path / "a.zarr", **make(*first))
    begun(tmp_path / "a.zarr", **make(*first))
    with pytest.raises(ValueError, match=rf"it differs in {culprit}\)"):
        run(tmp_path / "a.zarr", **make(*second))


def test_whole_numbers_must_match_and_a_decomposition_may_be_run_again(tmp_path, precision):
    x = np.random.default_rng(0).normal(size=(100, 20)) / K[:20] ** 2
    begun(tmp_path / "a.zarr", sdrm.Task.from_data(x, np.sin(x.sum(1))), samples=[10, 500_000])
    again = sdrm.Task.from_data(x[::-1], np.sin(x.sum(1))[::-1])
    begun(tmp_path / "a.zarr", again, samples=[10, 500_000])
    with pytest.raises(ValueError, match="differs in samples"):
        run(tmp_path / "a.zarr", again, samples=[10, 500_001])


@pytest.mark.parametrize("count", [-5, 0, 2**62])
def test_a_wrong_counter_is_healed_and_costs_no_work(unfinished, count):
    zarr.open_array(unfinished / "chunks_done")[()] = count
    steps = []
    result = run(unfinished, progress=lambda *step: steps.append(step))
    assert (steps, int(result.chunks_done)) == ([(2, 3), (3, 3)], 3)


@pytest.mark.parametrize(
    "damage",
    [
        None,
        lambda text: text[:100],
        lambda text: "[]",
        lambda text: text.replace("sdrm_format", "sdrm_formax"),
        lambda text: text.replace('"sweep"', '"sweeq"'),
        lambda text: text.replace('"test_error":', '"test_errox":'),
        lambda text: text.replace("float64", "float32").replace('\\"float32', '\\"float64'),
    ],
)
def test_a_damaged_root_is_refused_until_it_is_overwritten(unfinished, damage):
    root = unfinished / "zarr.json"
    root.write_text(damage(root.read_text())) if damage else root.unlink()
    with pytest.raises(ValueError, match=r"sweep\.zarr is damaged; ask to overwrite"):
        run(unfinished)
    np.testing.assert_allclose(run(unfinished, overwrite=True).test_error, [0.5, 0.375, 0.3125])


def test_a_stores_name_is_no_pattern(tmp_path):
    np.testing.assert_allclose(run(tmp_path / "a::b[1]*.zarr").test_error, [0.5, 0.375, 0.3125])
