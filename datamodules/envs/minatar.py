"""A wrapper for MinAtar (Young and Tian, 2019) that adds reproducible resets and RGB rendering."""

from typing import Any

import gymnasium as gym
import numpy as np

RENDER_SCALE = 24


class MinAtarWrapper(gym.Wrapper[Any, Any, Any, Any]):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        # The sticky action would otherwise carry over from the previous episode.
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)

    def render(self) -> Any:
        """Convert MinAtar's image, with one pixel per cell and colors in [0, 1], to large uint8."""
        image: Any = self.env.unwrapped.render()
        if self.render_mode != "rgb_array":
            return image
        return (255 * image).astype(np.uint8).repeat(RENDER_SCALE, 0).repeat(RENDER_SCALE, 1)
