"""Gymnasium environments: the layout paper's replay of a log, and the simulated shop.

Both give the paper's state as the observation, and the allowed layouts as `info["action_mask"]`.
"""

from typing import Any

import gymnasium
import numpy as np

from planogram.arrays import Array
from planogram.layout.train import training_steps
from planogram.logs.reading import LogSource, as_log
from planogram.logs.rewards import Reward, reward_weights
from planogram.simulation.layout_rules import LAYOUTS
from planogram.simulation.layout_shop import LayoutShop
from planogram.simulation.layout_visits import Visits

Info = dict[str, Any]
_BOUND = 8.0  # no observation lies further from 0


class ReplayEnv(gymnasium.Env[Array, np.int64]):
    """Replays a log's sessions, drawn at random. The agent's action changes nothing.

    Each step returns what the logged layout earned and led to, with that layout as
    `info["logged_action"]` and whether the agent agreed as `info["matched"]`. A session that the
    log's end cut off is truncated, not terminated. `info["known"]` is off for an unknown reward.
    """

    def __init__(self, log: LogSource, reward: Reward = None) -> None:
        self._steps = training_steps(as_log(log, outcomes=reward_weights(reward)), reward)
        self._states = self._steps.paper_state()
        self._starts = np.flatnonzero(self._steps.is_first)
        self.layouts = self._steps.space.layouts
        self.action_space = gymnasium.spaces.Discrete(len(self.layouts))
        self.observation_space = gymnasium.spaces.Box(-_BOUND, _BOUND, self._states.shape[1:])

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self._at = int(self.np_random.choice(self._starts))
        return self._observe()

    def step(self, action: int | np.int64) -> tuple[Array, float, bool, bool, Info]:
        steps, at = self._steps, self._at
        self._at += int(steps.goes_on[at])
        state, info = self._observe()
        logged, known = int(steps.layout[at]), not np.isnan(steps.reward[at])
        info |= {"logged_action": logged, "matched": logged == int(action), "known": known}
        ended, cut_off = not steps.goes_on[at], bool(steps.is_cut_off[at])
        return (
            state,
            float(steps.reward[at]) if known else 0.0,
            ended and not cut_off,
            cut_off,
            info,
        )

    def _observe(self) -> tuple[Array, Info]:
        mask = self._steps.allowed[:, self._at].astype(np.int8)
        return self._states[self._at].copy(), {"action_mask": mask}


class ShopEnv(gymnasium.Env[Array, np.int64]):
    """One shopper's session in a simulated shop. The reward is revenue.

    An action that is not allowed shows the first layout that is.
    """

    def __init__(self, family: str = "fatigue", seed: int = 0) -> None:
        self.shop, self.layouts = LayoutShop(family, seed), LAYOUTS
        self.action_space = gymnasium.spaces.Discrete(len(LAYOUTS))
        self.observation_space = gymnasium.spaces.Box(-_BOUND, _BOUND, self.reset()[0].shape)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self._visit = Visits(self.shop.rules, 1, self.np_random)
        self._contexts: list[Array] = []
        self._times_shown = np.zeros(len(LAYOUTS))
        self._meet_request()
        return self._observe()

    def step(self, action: int | np.int64) -> tuple[Array, float, bool, bool, Info]:
        layout = action if self._allowed[action] else self._allowed.argmax()
        revenue = self._visit.show(np.array([layout]), np.ones(1))
        if len(self._visit):
            self._times_shown[layout] += 1
            self._meet_request()
        state, info = self._observe()
        return state, float(revenue[0]), not len(self._visit), False, info

    def _meet_request(self) -> None:
        self._allowed = self._visit.allowed[0]
        self._contexts.append(
            np.append(self._visit.one_hot(), np.log(self._visit["basket_value"]) / 4)
        )

    def _observe(self) -> tuple[Array, Info]:
        number = len(self._contexts) - 1
        means = [np.mean(self._contexts, axis=0), self._times_shown / max(number, 1)]
        state = np.concatenate([*means, self._contexts[-1], [number / 4]], dtype=np.float32)
        return state, {"action_mask": self._allowed.astype(np.int8)}
