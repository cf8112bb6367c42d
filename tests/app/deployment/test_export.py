import json

import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest
from support.helpers import ROOT, SMALL_POLICY_OVERRIDES, SMALL_RUN_OVERRIDES

from inferl import BadInputError, evaluate, load_agent, train
from inferl.app.cli import main


def flatten_observation(observation, name="observation"):
    if not isinstance(observation, dict | tuple):
        return {name: observation}
    parts = observation.items() if isinstance(observation, dict) else enumerate(observation)
    return {
        input_name: value
        for key, part in parts
        for input_name, value in flatten_observation(part, f"{name}.{key}").items()
    }


@pytest.mark.parametrize(
    "arguments",
    [
        "dvdqn env.id=toy_envs:Identity-v0 env.kwargs.kind=dict algo.members=2 algo.random_prior=1",
        "ppo env.id=toy_envs:ContinuousTarget-v0 env.kwargs.offset=1000 algo.squash_mean=true",
        "dqn env.id=toy_envs:Spot-v0 net.init=lecun steps=1",
        "ppo env.id=Hopper-v5 algo.output_scale=1",
        "dqn env.id=MountainCar-v0 env.rescale=true net.init=lecun",
    ],
)
def test_export_matches_agent_actions(arguments):
    preset, *arguments = arguments.split()
    run = train(
        preset,
        SMALL_POLICY_OVERRIDES.get(preset, SMALL_RUN_OVERRIDES),
        "steps=60",
        "net.backend=torch",
        arguments,
    )
    assert main(["export", str(run), "policy.onnx"]) == 0
    agent = load_agent(run)
    session = onnxruntime.InferenceSession("policy.onnx")
    space = agent.spaces.encode.space
    space.seed(0)
    observations = [space.sample() for _ in range(50)]
    inputs = list(map(flatten_observation, observations))
    names = [output.name for output in session.get_outputs()]
    batch = {name: np.array([x[name] for x in inputs]) for name in inputs[0]}
    actions, values = session.run(None, batch)
    assert names == ["action", "value" if preset == "ppo" else "q_values"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["outputs"]) == names
    np.testing.assert_allclose(values, list(map(agent.values, observations)), rtol=1e-4, atol=1e-4)
    expected = np.array(list(map(agent.act, observations)))
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(actions, expected, atol=1e-4, strict=True)
    with open("policy.onnx", "rb") as file:
        assert str(ROOT).encode() not in file.read()


@pytest.mark.parametrize("name", ["my episode.mp4", "-episode.gif"])
def test_video_has_frame_for_each_state_of_first_episode(name, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    run = train("dqn", SMALL_RUN_OVERRIDES, "net.backend=torch", steps=5)
    scores = evaluate(run, episodes=2, video=name)
    assert scores == evaluate(run, episodes=2)
    assert imageio_ffmpeg.count_frames_and_secs(f"./{name}")[0] == scores["returns"][0] + 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("episode.txt", "must end in"),
        ("nowhere/episode.mp4", "no directory"),
        ("episode.mp4", "render_mode"),
    ],
)
def test_video_error_writes_nothing(name, message, tmp_path):
    run = train(
        "dqn",
        SMALL_RUN_OVERRIDES,
        "env.id=toy_envs:ConstantReward-v0",
        "net.backend=torch",
        steps=5,
        out="run",
    )
    with pytest.raises(BadInputError, match=message):
        evaluate(run, video=name)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
