"""The process of one rank that `launcher` starts. Its job arrives on standard input."""

import atexit
import os
import pickle
import signal
import sys
import threading
import traceback


def _exit_on_parent_exit() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns once the parent's end closes
    os._exit(1)


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # rank 0 reports a Ctrl-C during the imports
    job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_on_parent_exit, daemon=True).start()
    from inferl.app.artifacts.run_directory import RunDirectory
    from inferl.app.config.resolution import resolve_config
    from inferl.app.training.exit_codes import convert_system_exit
    from inferl.app.training.extensions import Extensions
    from inferl.app.training.probing import probe_spaces
    from inferl.app.training.run import TrainingRun
    from inferl.app.training.signals import TrainingInterrupted
    from inferl.errors import BadInputError, DivergenceError, TrainingError

    try:
        with convert_system_exit():
            job["objects"].install()
            config = resolve_config([job["config"]], [])
            extensions = Extensions(job["callbacks"])
            run = TrainingRun(config, probe_spaces(config), job["checkpoint_path"], extensions)
        with run.signal_handler:
            os.write(int(sys.argv[1]), b"1")
            run.fit(RunDirectory(os.devnull))
    except (DivergenceError, TrainingInterrupted):
        return 1  # rank 0 reports it
    except (BadInputError, TrainingError) as error:
        print(f"inferl, rank {os.environ['LOCAL_RANK']}: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadInputError) else 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    status = main()
    atexit._run_exitfuncs()  # unlinks TorchRL's semaphores, which Python would report as leaked
    sys.stdout.flush()
    os._exit(status)  # skips a second of tearing down torch, which rank 0 would wait for
