"""Starts real ranks, on this machine."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("rank_programs.py")
EXAMPLE = ROOT / "examples" / "two_ranks.py"


def run(ranks, *arguments):
    command = [sys.executable, *arguments]
    if ranks > 1:
        pytest.importorskip("mpi4py")
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        launcher = shutil.which("mpiexec", path=path) or pytest.skip("there is no mpiexec")
        command = [launcher, "-n", str(ranks), *command]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("scenario", "ranks"), [("collectives", 3), ("tasks", 2), ("own_tasks", 2)]
)
def test_every_rank_gets_the_right_answers(scenario, ranks):
    done = run(ranks, PROGRAMS, scenario)
    assert (done.returncode, done.stdout.count("passed")) == (0, ranks), done.stderr


def test_a_script_that_names_tasks_runs_in_one_process():
    done = run(1, PROGRAMS, "tasks")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("/task:1 is missing") == 1


@pytest.mark.peers
@pytest.mark.parametrize("scenario", ["killed", "raises"])
def test_a_rank_that_dies_ends_the_job(scenario):
    done = run(2, PROGRAMS, scenario)
    assert done.returncode != 0 and "passed" not in done.stdout
    assert scenario == "killed" or "ZeroDivisionError" in done.stderr


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.peers)])
def test_the_example_solves_its_system(ranks):
    done = run(ranks, EXAMPLE)
    found = re.search(rf"on {ranks} rank.*residual (\S+)", done.stdout)
    assert found and float(found[1]) < 1e-9, done.stderr
