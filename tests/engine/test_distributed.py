import json
import socket

import pytest

from reploss.demo.scenes import write_split
from reploss.engine.launch import launch
from reploss.errors import UserError
from tests.engine.commands import TRAIN_NET, finish, result, start_python, train, train_words
from tests.modeling.builders import ORCNN


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_one_machine(words):
    return [start_python(TRAIN_NET, "--num-gpus", 2, *words)]


def on_two_machines(words):
    flags = ["--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{free_port()}"]
    return [start_python(TRAIN_NET, *flags, "--machine-rank", rank, *words) for rank in range(2)]


def by_torchrun(words):
    flags = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    return [start_python("-m", "torch.distributed.run", *flags, TRAIN_NET, *words)]


@pytest.mark.parametrize("start", [on_one_machine, on_two_machines, by_torchrun])
def test_two_processes_train_while_one_sees_nobody_and_score_as_one_does(start, tmp_path, use_data):
    # Each step shares out these two images, so one of the processes always has the empty one.
    write_split(tmp_path, "train", 2)
    write_split(tmp_path, "val", 3)
    empty = next(tmp_path.glob("*/gtBboxCityPersons/train/*/*.json"))
    empty.write_text(json.dumps(json.loads(empty.read_text()) | {"objects": []}))
    use_data(tmp_path)

    run, options = tmp_path / "run", ORCNN | {"SOLVER.MAX_ITER": 3, "TEST.EVAL_PERIOD": 2}
    assert [finish(process)[1] for process in start(train_words(run, options))] in ([""], ["", ""])
    assert (run / "log.txt.rank1").exists() and (run / "model_best.pth").exists()

    train(tmp_path, options | {"MODEL.WEIGHTS": run / "model_final.pth"}, ["--eval-only"])
    assert {row["image_id"] for row in result(run, "detections.json")} == {1, 2, 3}
    for name in ("detections.json", "scores.json"):
        assert result(run, name) == result(tmp_path, name, label="run-model_final")


def test_a_mistake_that_only_the_first_process_sees_gives_one_line(tmp_path):
    (tmp_path / "model_final.pth").touch()
    (process,) = on_one_machine(train_words(tmp_path))
    (line,) = finish(process, status=2)[1].splitlines()
    assert "holds an earlier run" in line


def test_several_processes_cannot_share_one_named_gpu(monkeypatch):
    for name, value in {"LOCAL_RANK": "0", "RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match="every process on one GPU"):
        launch(pytest.fail, "cuda:1")


def test_the_process_group_does_not_outlive_the_job(monkeypatch):
    place = {"LOCAL_RANK": "0", "RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1"}
    for name, value in (place | {"MASTER_PORT": str(free_port())}).items():
        monkeypatch.setenv(name, value)
    program = """
import weakref
from detectron2.utils import comm
from reploss.engine.launch import launch
groups = []
def job():
    groups.extend(map(weakref.ref, (comm._get_global_gloo_group(), comm._LOCAL_PROCESS_GROUP)))
    assert (comm.get_local_rank(), comm.get_local_size()) == (0, 1)
launch(job, "cpu")
print(groups[0]() or groups[1]())
"""
    assert finish(start_python("-c", program))[0].split()[-1] == "None"
