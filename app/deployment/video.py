"""Records an episode with FFmpeg."""

import shutil
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from inferl.app.artifacts import atomic_io
from inferl.app.deployment.mujoco_rendering import INSTALL_HINT, select_mujoco_backend
from inferl.errors import BadInputError
from inferl.seeding import preserve_global_rng_state

VIDEO_FORMATS = {
    ".mp4": {"codec": "libx264", "pix_fmt_out": "yuv420p", "macro_block_size": 2},
    ".gif": {"codec": "gif", "pix_fmt_out": "rgb8", "macro_block_size": 1},
}


class VideoRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """Sends a frame to the file after the reset and after each step of the first episode."""

    def __init__(self, env: gym.Env[Any, Any], path: Path) -> None:
        super().__init__(env)
        self._path = path
        self._writer: Any = None
        self._episode_count = 0

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self._episode_count += 1
        self._capture_frame()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._capture_frame()
        return result

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        super().close()

    def _render_frame(self) -> Any:
        """Restore the generators that a renderer may draw from, so the episode is unchanged."""
        generator = self.np_random
        state = generator.bit_generator.state if hasattr(generator, "bit_generator") else None
        with preserve_global_rng_state():
            frame = self.env.render()
        if state is not None:
            generator.bit_generator.state = state
        return frame

    def _capture_frame(self) -> None:
        if self._episode_count > 1:
            return
        try:
            frame = np.ascontiguousarray(self._render_frame(), np.uint8)
            height, width, _ = frame.shape
        except Exception as error:  # renderers are users' code, or need a display
            hint = f" {INSTALL_HINT}" if "mujoco" in traceback.format_exc().lower() else ""
            raise BadInputError(
                f"video: the environment rendered no frame. {type(error).__name__}: {error}{hint}"
            ) from error
        if self._writer is None:
            import imageio_ffmpeg

            self._writer = imageio_ffmpeg.write_frames(
                self._path,
                (width, height),
                fps=self.env.metadata.get("render_fps") or 30,
                ffmpeg_log_level="error",
                **VIDEO_FORMATS[self._path.suffix.lower()],
            )
            self._writer.send(None)
        self._writer.send(frame)


@contextmanager
def record_video(env: gym.Env[Any, Any], path: Path) -> Iterator[VideoRecorder]:
    """Record the first episode of `env`. `path` is written atomically, when the block ends."""
    with tempfile.TemporaryDirectory() as directory:
        temporary_path = Path(directory, f"video{path.suffix}")
        with closing(VideoRecorder(env, temporary_path)) as recorder, select_mujoco_backend(env):
            yield recorder
        with (
            atomic_io.translate_write_errors(path),
            atomic_io.open_atomic(path) as file,
            temporary_path.open("rb") as video,
        ):
            shutil.copyfileobj(video, file)
