"""Curves as trackers export them. The validation loss is the one that must be found."""

import json

import numpy as np
import pandas as pd
import pytest

from sdrm._cli.fit.curves import pooling
from sdrm._files.runs import read_runs

STEP = np.arange(100, 1300, 100)
TRAIN, VAL, TIME = 1 + 8 / STEP, 2 + 16 / STEP, 1_700_000_000 + STEP
LOG = [
    row
    for step, train, val in zip(STEP.tolist(), TRAIN, VAL, strict=True)
    for row in (
        {"epoch": step / 500, "loss": train, "num_tokens": 512 * step, "step": step},
        {"epoch": step / 500, "eval_loss": val, "eval_samples_per_second": 9.5, "step": step},
    )
] + [{"step": 1200, "total_flos": 1e15, "train_loss": 1.1}]


def long(name, **curves):
    return pd.concat(pd.DataFrame({name: k, "step": STEP, "value": v}) for k, v in curves.items())


def chart(**runs):
    columns = {"train/global_step": STEP}
    for run, val in runs.items():
        for metric, values in {"_step": STEP // 7, "train/loss": TRAIN, "eval/loss": val}.items():
            columns |= {f"{run} - {metric}{end}": values for end in ("", "__MIN", "__MAX")}
    return pd.DataFrame(columns)


HISTORY = pd.DataFrame({"_step": range(12), "trainer/global_step": STEP, "_timestamp": TIME})
EXPORTS = {
    "trainer_state.json": json.dumps({"log_history": LOG, "best_metric": None}, indent=2),
    "log.jsonl": "\n".join(map(json.dumps, LOG)),
    "log.csv": pd.DataFrame(LOG),
    "keras.csv": pd.DataFrame({"epoch": STEP, "loss": TRAIN, "val_loss": VAL}),
    "mlflow.csv": long("key", loss=TRAIN, val_loss=VAL, lr=0.1).assign(run_id="a1", timestamp=1e12),
    "mlflow.json": json.dumps({"metrics": long("key", val_loss=VAL).to_dict("records")}),
    "val_loss": "".join(f"{t}000 {v} {s}\n" for t, v, s in zip(TIME, VAL, STEP, strict=True)),
    "wandb-chart.csv": chart(**{"calm - sun-1": VAL}),
    "wandb-history.csv": HISTORY.assign(**{"train/loss": TRAIN, "val/loss": VAL}),
    "tensorboard.csv": pd.DataFrame({"Wall time": TIME + 0.5, "Step": STEP, "Value": VAL}),
    "tensorboard.json": json.dumps(np.column_stack([TIME, STEP, VAL]).tolist()),
    "tags.csv": long("tag", **{"Loss/train": TRAIN, "Loss/val": VAL}),
    "folders.csv": long("run", **{"a/train": TRAIN, "a/validation": VAL}).assign(tag="epoch_loss"),
}


@pytest.fixture
def groups(tmp_path):
    def groups(content, name="runs.csv", by=(), **chosen):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / name).write_text(text)
        return read_runs(tmp_path / name, chosen, by, np.inf).groups

    return groups


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_validation_curve(groups, name):
    (group,) = groups(EXPORTS[name], name)
    np.testing.assert_allclose([group.sizes["size"], group.loss], [STEP, VAL], rtol=1e-15)
    assert pooling(group) is None


@pytest.mark.parametrize(
    ("name", "loss"),
    [("log.csv", "loss"), ("mlflow.csv", "loss"), ("wandb-chart.csv", "calm - sun-1 - train/loss")],
)
def test_a_flag_chooses_another_curve(groups, name, loss):
    np.testing.assert_allclose(groups(EXPORTS[name], loss=loss)[0].loss, TRAIN, rtol=1e-15)


def test_tables_of_finished_runs(groups):
    rows = [
        ({"val_loss": v, "loss": 1}, {"params": s, "tokens": 9})
        for v, s in zip(VAL.tolist(), STEP.tolist(), strict=True)
    ]
    wandb = pd.DataFrame(rows, columns=["summary", "config"])
    mlflow = {"metrics.loss": 1, "metrics.val_loss": VAL, "params.n": 3, "params.n_params": STEP}
    for table in wandb, pd.DataFrame(mlflow | {"params.tokens": 9, "status": "FINISHED"}):
        (group,) = groups(table)
        np.testing.assert_allclose([group.sizes["params"], group.loss], [STEP, VAL], rtol=1e-15)


@pytest.mark.parametrize("table", [chart(a=VAL, b=2 * VAL), long("Run ID", a=VAL, b=2 * VAL)])
def test_named_runs_are_fitted_apart(groups, table):
    a, b = groups(table)
    assert (a.name, b.name) == ("a", "b")
    np.testing.assert_allclose([a.loss, b.loss], [VAL, 2 * VAL], rtol=1e-15)


def test_other_curves_are_pooled_only_with_a_warning(groups):
    both = long("lr", **{"0.1": VAL, "0.01": 2 * VAL})
    assert "give --group with one of 'lr'" in pooling(*groups(both))
    assert not any(map(pooling, groups(both, by=["lr"])))
    assert pooling(*groups(both.rename(columns={"lr": "seed"}))) is None
    offset = long("model", a=VAL, b=2 * VAL).assign(step=[*STEP, *STEP + 1])
    assert "'model'" in pooling(*groups(offset.sort_values("step")))
    assert "several curves" in pooling(*groups(offset.drop(columns="model")))


def test_an_export_with_no_loss_is_refused(groups):
    with pytest.raises(ValueError, match="choose one of 'accuracy', 'lr' with --loss"):
        groups(long("metric", accuracy=VAL, lr=0.1))
    with pytest.raises(ValueError, match="download the curve from it as CSV"):
        groups("\x18", "events.out.tfevents.1.host")
