"""Unmodified PyTorch under `gpuslice run`."""

import card
import pytest
from harness import GIB, GPUSLICE, Program

pytestmark = pytest.mark.real_gpu


def test_two_slices_train_as_the_bare_gpu_does(start_agent):
    bare = Program(*card.python("train.py"))
    private = Program(GPUSLICE, "run", "--memory", "10Gi", "--", *card.python("train.py"))
    first_loss = bare.report()["first_loss"]
    assert private.report()["first_loss"] == first_loss
    assert (bare.wait(), private.wait()) == (0, 0)

    agent = start_agent("--only-gpus", "0")
    greedy = agent.run("--memory 10Gi --name greedy", *card.python("train.py", "--exceed"))
    neighbour = agent.run("--memory 10Gi", *card.python("train.py"))
    by_driver = agent.run("--memory 10Gi --allocator driver", *card.python("train.py", "--exceed"))
    for program in (greedy, neighbour, by_driver):
        assert program.report() == {
            "first_loss": first_loss,
            "total_bytes": 10 * GIB,
            "out_of_memory": program is not neighbour,
            "trained_after": True,
        }
        assert program.wait() == 0
    assert agent.daemon.process.pid not in card.processes(), "the agent has a context"


def ask(program, line):
    program.send(line)
    report = program.report()
    return report["ok"], report["total"]


def test_a_job_is_resized_while_it_trains(start_agent):
    agent = start_agent("--only-gpus", "0")
    job = agent.run("--memory 4Gi --name job", *card.python("resizable.py"))
    elastic = agent.run("--memory 4Gi --max-memory 8Gi", *card.python("resizable.py"))

    assert ask(job, "alloc 4096") == (False, 4 * GIB)
    share = agent.slice("job")["shares"][0]
    assert share["used_bytes"] - share["lent_bytes"] > GIB, "its tensors aren't in the arena"
    assert agent.cli("resize", "job", "8Gi").returncode == 0
    assert ask(job, "alloc 4096") == (True, 8 * GIB)
    assert "is in use" in agent.cli("resize", "job", "4Gi").stderr
    assert ask(job, "check") == (True, 8 * GIB)
    assert ask(job, "free") == (True, 8 * GIB)
    assert agent.cli("resize", "job", "4Gi").returncode == 0
    assert ask(job, "check") == (True, 4 * GIB)

    grown, total = ask(elastic, "alloc 4096")
    assert grown and 4 * GIB < total < 8 * GIB
    assert ask(elastic, "fill") == (True, 8 * GIB)
    assert ask(elastic, "check") == (True, 8 * GIB)
    assert (job.wait(), elastic.wait()) == (0, 0)


def test_training_goes_on_through_a_crash_of_the_agent(start_agent):
    agent = start_agent("--only-gpus", "0")
    job = agent.run("--memory 4Gi", *card.python("resizable.py"))
    assert ask(job, "alloc 512") == (True, 4 * GIB)
    for _ in range(3):
        agent.daemon.kill()
        job.send("alloc 128")
        agent.start()
        assert job.report()["ok"]
    assert ask(job, "alloc 4096") == (False, 4 * GIB)
    assert ask(job, "free") == (True, 4 * GIB)
    assert ask(job, "alloc 1024") == (True, 4 * GIB)
    assert ask(job, "check") == (True, 4 * GIB)
    assert job.wait() == 0
