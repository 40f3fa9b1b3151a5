"""`gpuslice drain` and `undrain`, as in a driver upgrade."""

from pathlib import Path

from harness import BUILD, GPUSLICE, Program, eventually


def start(agent, *arguments):
    agent.programs.append(Program(GPUSLICE, *arguments, "--state-dir", agent.state))
    return agent.programs[-1]


def tenant(agent, name):
    program = agent.tenant(f"--name {name} --memory 1Gi")
    assert program.do("alloc a 64") == "ok"
    return program


def test_drain_names_the_slices_and_waits_until_the_driver_is_unloaded(start_agent):
    agent = start_agent("--simulate", "2x8Gi")
    first, second = tenant(agent, "first"), tenant(agent, "second")
    drain = start(agent, "drain")
    heading, names = drain.line().rsplit(": ", 1)
    assert heading == "Draining: waiting for 2 slices"
    assert set(names.split(", ")) == {"first", "second"}
    assert "DRAINING" in agent.cli("status").stdout
    refused = agent.cli("run", "--memory", "1Gi", "true")
    assert refused.returncode == 125 and "drain" in refused.stderr
    assert first.wait() == 0
    assert drain.line() == "Draining: waiting for 1 slice: second"
    assert second.do("alloc b 64") == "ok"
    assert second.wait() == drain.wait() == 0
    assert "libcuda" not in Path(f"/proc/{agent.daemon.process.pid}/maps").read_text()
    assert "DRAINED" in agent.cli("status").stdout
    assert agent.cli("drain").stdout.startswith("Drained: ")

    for _ in range(2):
        assert agent.cli("undrain").stdout.startswith("Serving 2 GPUs with driver ")
        assert agent.cli("run", "--memory", "1Gi", "true").returncode == 0


def test_a_drain_goes_on_without_its_command_and_can_be_called_off(start_agent):
    agent = start_agent("--simulate", "1x8Gi")
    tenant(agent, "holder")
    asked = agent.cli("drain", "--no-wait")
    assert (asked.returncode, asked.stdout) == (0, "Draining: waiting for 1 slice: holder\n")
    for timeout in ("0.2", " 200MS"):
        late = agent.cli("drain", "--timeout", timeout)
        assert late.returncode == 1
        assert "timed out waiting for 1 slice: holder; the drain goes on" in late.stderr
    assert agent.status()["drain"] == "DRAIN_WAITING"

    drain = start(agent, "drain")
    assert "holder" in drain.line()
    assert agent.cli("undrain", "--no-wait").returncode == 0
    assert drain.wait() == 1 and "called off" in drain.errors()
    tenant(agent, "next")


def test_drain_follows_an_agent_that_crashes(start_agent):
    agent = start_agent("--simulate", "1x8Gi")
    holder = tenant(agent, "holder")
    drain = start(agent, "drain")
    assert "holder" in drain.line()
    agent.daemon.kill()
    agent.start()
    assert holder.wait() == drain.wait() == 0
    assert agent.status()["drain"] == "DRAIN_DONE"


def test_each_command_may_follow_the_other_at_once(start_agent):
    agent = start_agent("--simulate", "1x8Gi")
    for _ in range(3):
        for first, second, state in [("drain", "undrain", "OFF"), ("undrain", "drain", "DONE")]:
            for done in (agent.cli(first, "--no-wait"), agent.cli(second)):
                assert done.returncode == 0, done.stderr
            assert agent.status()["drain"] == f"DRAIN_{state}"


def test_undrain_says_why_the_new_driver_will_not_load(node, start_agent):
    node.driver("1x8Gi")
    agent = start_agent("--driver-root", node.root)
    assert agent.cli("drain").returncode == 0
    loads = node.sim("calls", "cuInit")
    report = node.doctor("--state-dir", agent.state)
    report.expect("agent", "warn", "drained", "gpuslice undrain")
    assert node.sim("calls", "cuInit") == loads

    library = node.root / "usr/lib64/libcuda.so.1"
    for spoil, cause in [
        (library.unlink, "libcuda.so.1"),
        (lambda: node.driver("1x8Gi,mig"), "MIG"),
    ]:
        spoil()
        failed = agent.cli("undrain")
        (line,) = failed.stderr.splitlines()
        assert failed.returncode == 1 and "stays drained" in line and cause in line
        assert agent.status()["drain"] == "DRAIN_DONE"
    node.doctor("--state-dir", agent.state).expect("agent", "FAIL", "MIG", "mend the driver")

    node.sim("install", "2x8Gi", BUILD / "lib/gpuslice/sim")
    assert agent.cli("undrain").stdout.startswith("Serving 2 GPUs")
    eventually(lambda: not any(gpu["fault"] for gpu in agent.status()["gpus"]), "healthy GPUs")


def test_run_starts_no_agent_in_the_place_of_one_that_is_drained_or_kept(node, start_agent):
    drained, kept = start_agent("--simulate", "1x8Gi"), start_agent("--simulate", "1x8Gi")
    assert drained.cli("drain").returncode == 0
    kept.start_keeper()
    eventually(lambda: kept.status()["keeper"], "the keeper")
    runs = {}
    for agent, cause in [(drained, "gpuslice undrain"), (kept, "its keeper is")]:
        agent.daemon.process.terminate()
        assert agent.daemon.wait() == 0
        node.doctor("--state-dir", agent.state).expect("agent", "FAIL", cause)
        runs[cause] = agent.run("--simulate 1x8Gi --memory 1Gi", "true")
    for cause, run in runs.items():
        assert run.wait() == 125 and cause in run.errors()
    assert (drained.state / "drain").exists()
