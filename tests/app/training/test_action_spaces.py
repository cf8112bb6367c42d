"""Runs with factorized actions and action masks. MaskedEnv raises an error on a masked action."""

from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from masked_envs import MaskedEnv
from scipy.special import log_softmax
from support.bandits import register_bandit
from support.helpers import (
    ROOT,
    SMALL_POLICY_OVERRIDES,
    SMALL_RUN_OVERRIDES,
    assert_same_run,
    read_checkpoint,
    read_csv_rows,
)

from inferl import (
    BadInputError,
    TrainingError,
    build_experiment,
    evaluate,
    export,
    load_agent,
    resume,
    train,
)
from inferl.app.artifacts.migrations import migrate_checkpoint

FAST = {"net.backend": "torch", "diagnostics.every": None, "env.isolate": False, "eval.every": 40}
VECTOR = {"env.id": "masked_envs:make_vector_env"}
TAXI = {"env": {"id": "Taxi-v4", "max_episode_steps": 10, "kwargs": {}}}


def get_arguments(preset, *overrides, **kwargs):
    small = SMALL_POLICY_OVERRIDES.get(preset, SMALL_RUN_OVERRIDES)
    env = {"env.id": "masked_envs:Masked-v0", "env.kwargs": kwargs}
    return preset, small, FAST, env, *overrides


def collect_batch(*arguments):
    """Return a module that has not been trained, and its first batch with the counters."""
    module, datamodule = build_experiment(arguments[0], [*arguments[1:], {"steps": 1000}])
    module.setup_backend()
    datamodule.setup("fit")
    result = next(item for _ in range(1000) for item in datamodule.generate_batches(module))
    datamodule.teardown("fit")
    return module, *result


CASES = {
    "ppo": get_arguments(
        "ppo",
        {"env.frame_stack": 2, "diagnostics.every": 40},
        space="multidiscrete",
        source="observation",
        layout="gymnasium",
    ),
    "a2c-graph": get_arguments("a2c", {"net.backend": "graph", "rule.name": "bp"}, space="box"),
    "reinforce": get_arguments("reinforce", space="multibinary", layout="gymnasium"),
    "cem-subprocesses": get_arguments(
        "cem", {"env.subprocesses": True, "env.num_envs": 2}, source="method"
    ),
    "ddqn-graph": get_arguments(
        "ddqn",
        {"net.backend": "graph", "rule.name": "bp", "algo.n_step": 3, "net.conv": []},
        space="multidiscrete",
        pixels=True,
    ),
    "dvdqn": get_arguments(
        "dvdqn",
        {"algo.members": 2, "algo.random_prior": 1, "diagnostics.every": 40},
        {"env.wrappers": ["gymnasium.wrappers:RecordEpisodeStatistics"], "env.frame_stack": 2},
        space="multibinary",
        source="method",
    ),
    "vector-next-step": get_arguments("a2c", VECTOR, space="multidiscrete", layout="gymnasium"),
    "vector-async": get_arguments("dqn", VECTOR, kind="async", source="method", mode="SameStep"),
    "vector-batched": get_arguments("a2c", VECTOR, kind="batched", space="box"),
    "vector-disabled": get_arguments("dqn", VECTOR, source="method", mode="Disabled"),
}


RESUMED_CASES = ["ppo", "reinforce", "dvdqn", "vector-next-step", "vector-batched"]


@pytest.mark.parametrize("name", RESUMED_CASES)
def test_masked_run_resumes_exactly(name):
    expected = train(*CASES[name], steps=48)
    assert read_checkpoint(expected)["global_step"] > 1
    assert_same_run(resume(train(*CASES[name], steps=33), steps=48), expected)
    evaluate(expected, episodes=2, sample=True)


@pytest.mark.parametrize("name", [name for name in CASES if name not in RESUMED_CASES])
def test_masked_run_takes_only_allowed_actions(name, caplog):
    checkpoint = read_checkpoint(train(*CASES[name], {"eval.every": None}, steps=36))
    assert checkpoint["is_masked"]
    assert checkpoint["global_step"] > 1
    assert "Not using" not in caplog.text  # the warning of a graph that cannot be recorded


@pytest.mark.parametrize(
    ("preset", "env", "kwargs"),
    [
        ("dqn", {}, {}),
        ("ddqn", {}, {"space": "multidiscrete", "source": "method"}),
        ("ddqn", VECTOR, {"mode": "SameStep"}),
        ("dqn", VECTOR, {"mode": "SameStep", "source": "observation"}),
        ("ddqn", VECTOR, {"mode": "NextStep"}),
        ("dqn", VECTOR, {"mode": "Disabled"}),
    ],
)
def test_td_targets_maximize_over_allowed_actions(preset, env, kwargs):
    settings = {"algo.n_step": 2, "algo.learning_starts": 90, "algo.batch_size": 200}
    module, batch, counters = collect_batch(*get_arguments(preset, env, settings, **kwargs))
    module.target.flat.normal_(generator=torch.Generator().manual_seed(0))
    module.target.refresh_derived_arrays()
    module.update_target_network = lambda _: None
    module.learners = {"online": (learner := Mock())}
    module.learn(batch, counters)

    reference = MaskedEnv(kwargs.get("space", "discrete"))
    next_values = module.target.predict_outputs(batch.next_observation)
    selectors = module.predict_values(batch.next_observation) if module.double_q else next_values
    expected = batch.reward.copy()
    for row in np.flatnonzero(batch.discount):
        masks = reference.make_factor_masks(round(batch.next_observation[row, 0] * 256))
        allowed = np.ravel_multi_index(np.ix_(*masks), reference.sizes).ravel()
        best_action = allowed[selectors[row, allowed].argmax()]
        expected[row] += batch.discount[row] * next_values[row, best_action]
    assert 0 < np.count_nonzero(batch.discount) < len(expected)
    np.testing.assert_allclose(
        learner.update.call_args.args[1].target, expected, rtol=1e-4, atol=1e-4
    )


def test_masked_transitions_keep_their_fields_in_hooks():
    module, batch, counters = collect_batch(*get_arguments("dqn"))
    module.make_learners(module.configure_optimizers(), distributed=False)
    compute_targets = module.targets

    def compute_doubled_targets(batch, counters):
        _, action, reward, *_, serial = batch
        assert action.shape == serial.shape == reward.shape
        assert module.next_values(batch._replace(reward=2 * reward), counters)[1].min() < -1e20
        return compute_targets(batch, counters)

    module.targets = compute_doubled_targets
    initial_parameters = module.online.flat.clone()
    module.learn(batch, counters)
    assert not torch.equal(module.online.flat, initial_parameters)


def test_rollout_log_probabilities_are_normalized_over_allowed_actions():
    settings = {"algo.normalise_observations": False, "algo.output_scale": 5}
    module, batch, _ = collect_batch(*get_arguments("ppo", settings, space="multidiscrete"))
    reference = MaskedEnv("multidiscrete")
    logits = module.online.predict_outputs(batch.observation)
    for row, (observation, action) in enumerate(zip(batch.observation, batch.action, strict=True)):
        mask = np.concatenate(reference.make_factor_masks(round(observation[0] * 256)))
        factors = np.split(np.where(mask, logits[row], -np.inf), [2, 5, 9])
        expected = sum(log_softmax(factor)[action[i]] for i, factor in enumerate(factors))
        assert batch.log_probability[row] == pytest.approx(expected, abs=1e-5)


def test_random_exploration_is_uniform_over_allowed_actions():
    settings = {"algo.epsilon.start": 1, "algo.epsilon.end": 1}
    agent = load_agent(train(*get_arguments("dqn", settings, space="box"), steps=1))
    agent.rng = np.random.default_rng(0)
    masks = (np.tile([1, 0, 1], (2000, 1)), np.tile([0, 1, 1, 0], (2000, 1)))
    actions = agent.act(np.zeros((2000, 1)), sample=True, action_mask=masks)
    distinct_actions, counts = np.unique(actions, axis=0, return_counts=True)
    assert distinct_actions.tolist() == [[-1, 4], [-1, 5], [1, 4], [1, 5]]
    assert counts == pytest.approx([500] * 4, abs=70)
    with pytest.raises(BadInputError, match="trained with action masks"):
        agent.act(np.zeros(1))
    with pytest.raises(BadInputError, match="one row for each of the 3 observations"):
        agent.act(np.zeros((3, 1)), action_mask=masks)


@pytest.mark.parametrize(
    ("preset", "filename", "kwargs"),
    [
        ("ppo", "policy.onnx", {"space": "multidiscrete"}),
        ("ddqn", "policy.pt", {"space": "box", "source": "method"}),
        (
            "dqn",
            "policy.pt",
            {"space": "multibinary", "source": "observation", "layout": "gymnasium"},
        ),
    ],
)
def test_export_selects_allowed_actions(preset, filename, kwargs):
    run = train(*get_arguments(preset, **kwargs), steps=48)
    agent = load_agent(run)
    path = export(run, filename)
    if filename.endswith(".onnx"):
        session = onnxruntime.InferenceSession(path)
    else:
        with open(path, "rb") as file:
            model = torch.export.load(file).module()
    env = agent.evaluation_env()
    for seed in range(10):
        observation, info = env.reset(seed=seed)
        mask = info.get("action_mask")
        if filename.endswith(".onnx"):
            inputs = {"observation": observation[None], "action_mask": mask[None] == 1}
            (actions,) = session.run(["action"], inputs)
        elif mask is None:
            batch = {key: torch.tensor(observation[key][None]) for key in env.observation_space}
            actions = model(batch)["action"].numpy()
        else:
            actions = model(torch.tensor(observation[None]), torch.tensor(mask[None] == 1))[
                "action"
            ].numpy()
        assert actions[0].tolist() == agent.act(observation, action_mask=mask).tolist()
        env.step(actions[0])


def test_wide_integer_box_trains_and_exports():
    space = gym.spaces.Box(-500, 500, (2,), np.int16)
    env = register_bandit(gym.spaces.Discrete(2), space, [0, 1], lambda _, action: action[0])
    run = train("a2c", SMALL_POLICY_OVERRIDES["a2c"], FAST, env, steps=20)
    with open(export(run, "policy.pt"), "rb") as file:
        actions = torch.export.load(file).module()(torch.arange(2))["action"].numpy()
    np.testing.assert_array_equal(actions, load_agent(run).act([0, 1]), strict=True)


def test_q_learning_rejects_too_many_joint_actions(tmp_path):
    env = register_bandit(gym.spaces.Discrete(1), gym.spaces.MultiBinary(13), [0], None)
    with pytest.raises(BadInputError, match=r"up to 4,096 joint actions.* has 8,192\. Try ppo"):
        train("dqn", FAST, env)
    assert not list(tmp_path.iterdir())


class ReplaceMask(gym.Wrapper):
    def __init__(self, env, mask):
        super().__init__(env)
        self.mask = mask

    def step(self, action):
        return *self.env.step(action)[:4], {"action_mask": self.mask}


@pytest.mark.parametrize(
    ("source", "mask", "message"),
    [
        ("info", [0] * 70, "step 1 of the episode with seed .* allows no value"),
        ("info", [1], "expected 70 values"),
        ("info", None, "returned no action mask, but it had one"),
        ("none", [1] * 70, "returned an action mask, but it had none"),
    ],
)
def test_invalid_mask_stops_run(source, mask, message):
    wrappers = [{"class_path": f"{__name__}:ReplaceMask", "init_args": {"mask": mask}}]
    with pytest.raises(TrainingError, match=message):
        train(*get_arguments("a2c", {"env.wrappers": wrappers}, source=source), steps=20)


def test_taxi_is_masked_unless_checkpoint_has_format_4():
    """Only a masked pickup or dropoff has the reward -10."""
    arguments = ("dqn", SMALL_RUN_OVERRIDES, FAST, TAXI, {"algo.learning_starts": 100})
    run = train(*arguments, {"diagnostics.optimum": True}, steps=30)
    assert [float(row["return"]) for row in read_csv_rows(run / "episodes.csv")] == [-10] * 3

    old_checkpoint = read_checkpoint(ROOT / "tests/data/format-4/ddqn")
    migrate_checkpoint(old_checkpoint)
    old_env = {"env.action_masks": old_checkpoint["config_updates"]["env"]["action_masks"]}
    run = train(*arguments, old_env, steps=30)
    assert min(float(row["return"]) for row in read_csv_rows(run / "episodes.csv")) < -10
    with pytest.raises(BadInputError, match=r"env\.action_masks is True, but the checkpoint has"):
        resume(run, "env.action_masks=true", steps=40)
