import io
import subprocess
import sys
import warnings
from importlib.metadata import version

import jax
import numpy as np
import pandas as pd
import platformdirs
import pytest
from jax.experimental.compilation_cache import compilation_cache

from sdrm._cli.app import main
from sdrm._cli.model import problem as model
from sdrm._cli.options import parse_range
from sdrm._cli.output import Output

COMMANDS = ("curve", "forecast", "spectrum", "regime", "fit", "sweep")


def test_help_lists_the_commands_without_loading_jax():
    command = [sys.executable, "-X", "importtime", "-m", "sdrm", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"jax", "pandas", "matplotlib", "xarray"}
    assert all(name in done.stdout for name in COMMANDS)


def test_version(run):
    assert run("--version") == (0, f"sdrm {version('sdrm')}\n", "")


def test_bad_usage_and_missing_files_get_one_line(run):
    assert "--smaples" in run("curve", "--smaples", 3).refusal
    assert run("curve", "absent.csv").refusal == "error: absent.csv: No such file or directory"


def test_warnings_are_plain_and_running_out_of_memory_is_one_line(run, monkeypatch):
    def exhausted(options):
        warnings.warn("this is\nlarge", stacklevel=1)
        raise MemoryError

    monkeypatch.setattr(model, "problem_of", exhausted)
    status, _, said = run("curve")
    assert status == 1
    assert said.startswith("warning: this is large\nerror: there is not enough memory")


@pytest.mark.parametrize("own", [True, False])
def test_a_damaged_compile_cache_heals_or_its_folder_is_named(run, monkeypatch, tmp_path, own):
    def compiling(options):
        jax.jit(lambda x: x + 1)(1.0)
        raise ValueError("done")

    monkeypatch.setattr(model, "problem_of", compiling)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda _: tmp_path if own else None)
    settings = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: jax.config.values[name] for name in settings}

    def configure(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    configure(settings)
    try:
        run("curve")
        (entry,) = tmp_path.glob("*lambda*")
        entry.write_bytes(entry.read_bytes()[:50])
        said = run("curve").err
    finally:
        configure(before)
    assert (entry.stat().st_size > 50, f"delete it from {tmp_path}" in said) == (own, not own)


def test_what_was_read_comes_first_and_flags_settle_doubts(run, tmp_path):
    (tmp_path / "eta.csv").write_text("eigenvalue;count;note\n1.000;1.500;a\n")
    command = ("curve", "eta.csv", "--samples", 10, "--ridge", 1)
    assert "give --decimal point or --decimal comma" in run(*command).refusal
    command += ("--decimal", "comma")
    read = "Read eta.csv: eigenvalues from 'eigenvalue'; multiplicities from 'count'. "
    read += "Ignored: 'note'."
    assert run(*command, "--no-plot").out.startswith(
        f"{read}\neta.csv: a spectrum of dimension 1,500"
    )
    assert run(*command, "--json").json["read"] == [read]
    assert run(*command, "--csv").err == f"{read}\n"


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("3e11", [3e11]),
        ("64, 16,64", [64, 16]),
        ("0,1e-4:1e-2:3,inf", [0, 1e-4, 1e-3, 1e-2, np.inf]),
        ("0:1:3:lin", [0, 0.5, 1]),
    ],
)
def test_ranges(text, values):
    assert parse_range("--x", text).tolist() == values


def test_a_range_of_sizes_is_whole_and_distinct():
    assert parse_range("--x", "1:4", whole=True).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "text", ["", "many", "nan", "1,000", "0:1", "1:inf", "1:2:1e12", "1:2:3:4"]
)
def test_a_bad_range_names_its_flag(text):
    with pytest.raises(ValueError, match=r"^--x: "):
        parse_range("--x", text)


TABLE = pd.DataFrame({"=name": ["=1+1", "[bold]$x$", "<b>"], "error": [np.inf, np.nan, -0.5]})


def shown(capsys, as_json=False, as_csv=False):
    Output("test", as_json, as_csv, None, True).show(TABLE, details={"best": np.float32("-inf")})
    return capsys.readouterr().out


def test_json_is_strict(capsys):
    assert "".join(shown(capsys, as_json=True).split()) == (
        '{"best":"-Infinity","rows":[{"=name":"=1+1","error":"Infinity"},'
        '{"=name":"[bold]$x$","error":null},{"=name":"<b>","error":-0.5}]}'
    )


def test_text_stays_text(capsys):
    assert shown(capsys, as_csv=True) == "'=name,error\n'=1+1,inf\n[bold]$x$,\n<b>,-0.5\n"
    assert shown(capsys).splitlines()[2:] == [
        "=1+1         inf",
        "[bold]$x$      -",
        "<b>         -0.5",
    ]


def test_a_failed_plot_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "plot.svg"
    path.write_text("old")
    with pytest.raises(ValueError, match="nonsense"):
        Output("test", False, False, path, False).draw(lambda f: f.text(0, 0, r"$\nonsense$"))
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_control_codes_reach_neither_the_terminal_nor_a_plot(run, tmp_path):
    name = "\x1b[31m\x9b\x07\u202ered"
    runs = pd.DataFrame({"step": np.tile(np.arange(1, 9), 2), "run": np.repeat([name, "b"], 8)})
    runs.assign(**{f"loss{name}": 2 + 1 / runs.step}).to_csv(tmp_path / "a\x1b.csv", index=False)
    for flags in ["--plot", "a\x1b.svg"], ["--csv"], ["--loss", name, "--size", "\x1b"]:
        _, out, err = run("fit", "a\x1b.csv", "--resamples", 10, *flags)
        assert "\\x1b" in err and (out + err).replace("\n", "").isprintable()
    assert "\x1b" not in (tmp_path / "a\x1b.svg").read_text(encoding="utf-8")


def test_redirected_output_is_utf_8_whatever_the_systems_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["curve", "--help"]) == 0
    stream.flush()
    assert "λ" in stream.buffer.getvalue().decode()
