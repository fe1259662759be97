"""The model of other engines' speed and memory, against published llama.cpp runs. Nothing is timed here."""

import numpy as np
import pytest

import fit_speed
import speed_table


@pytest.fixture(scope="module")
def table(shared_data, build_dir):
    program = build_dir / "speed_terms"
    if not program.is_file():
        pytest.skip(f"NOT TESTED: {program} is missing; `make test` builds it")
    return speed_table.read_runs(shared_data, program)


@pytest.fixture(scope="module")
def phases(table):
    return {phase.name: phase for phase in fit_speed.phases_of(table[0])}


def test_fits_or_not(table):
    runs, total = table
    out_of_memory = [run for run in runs if not run.measured]
    assert len(out_of_memory) == 76
    assert not any(run.fits for run in out_of_memory)
    assert sum(run.fits for run in runs) >= 0.9 * (total - 76)  # A row whose model has no shape counts as a miss.


def test_errors_on_devices_that_the_fit_has_not_seen(phases):
    prefill, decode = phases["prefill"], phases["decode"]
    prefill_ratios, decode_ratios = prefill.held_out_ratios(), decode.held_out_ratios()
    assert fit_speed.median_error(prefill_ratios[prefill.select(experts=False, deep=False)]) < 0.25
    assert fit_speed.median_error(decode_ratios[decode.select(experts=False, deep=False)]) < 0.12
    assert fit_speed.median_error(decode_ratios[decode.select(experts=True, deep=False)]) < 0.30
    assert fit_speed.median_error(decode_ratios[decode.select(experts=True)]) < 0.30


@pytest.mark.parametrize("name", ["prefill", "decode"])
def test_the_planner_predicts_what_the_fit_does(phases, name):
    phase = phases[name]
    planner_ratios = [run.measured / run.predicted[0] for run in phase.runs]
    fit_ratios = phase.ratios(phase.fit(phase.fitted))
    assert np.allclose(planner_ratios, fit_ratios, rtol=0.02), "run scripts/fit_speed.py with --write"
