"""Installs Postgres, pgvector and Redis from conda-forge."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from pgknn.embedded.home import default_home, is_simple_path, is_world_traversable, make_folder
from pgknn.errors import ServerError

MAX_PREFIX_LENGTH = 200  # conda writes the prefix into binaries, which leave it 255 bytes


def location(home: Path, major: str) -> Path:
    """Programs hold no data, so they move to the default home when they could not run from this one."""
    folder = (home / "programs").resolve()
    if not is_simple_path(folder, MAX_PREFIX_LENGTH) or (
        os.geteuid() == 0 and not is_world_traversable(folder)
    ):
        folder = default_home() / "programs"
    return folder / major


def is_installed(prefix: Path) -> bool:
    """Whether an installation ran to its end, and has not been moved since."""
    receipt = prefix / "installed-at"
    return receipt.exists() and receipt.read_bytes() == os.fsencode(prefix)


def install(prefix: Path) -> None:
    """Install the programs into `prefix`, whose name is the Postgres major version, unless they are there."""
    if is_installed(prefix):
        return
    from filelock import FileLock

    from pgknn.search.jit_policy import ALL_KERNELS, compile_in_subprocess

    make_folder(prefix.parent)
    with FileLock(prefix.with_suffix(".lock")):
        if is_installed(prefix):
            return
        wanted = [f"postgresql {prefix.name}.*", "pgvector >=0.8", "redis-server"]
        print(
            f"Downloading Postgres {prefix.name}, pgvector and Redis from conda-forge into {prefix} (once).",
            file=sys.stderr,
        )
        compile_in_subprocess(*ALL_KERNELS)  # the other wait of a first use, so let them overlap
        shutil.rmtree(prefix, ignore_errors=True)
        # A process of its own has its own umask and event loop, and leaves no threads in the caller's.
        command = [sys.executable, "-P", "-m", __name__, str(prefix), *wanted]
        finished = subprocess.run(command, umask=0o022, capture_output=True, text=True)
        if finished.returncode:
            raise ServerError(
                f"Could not install Postgres and Redis from conda-forge: {finished.stderr.strip()}\n"
                "Check the network and try again, or set PGKNN_DATABASE_URL to a server of your own."
            )
        (prefix / "installed-at").write_bytes(os.fsencode(prefix))


async def _download(prefix: Path, wanted: list[str]) -> None:
    import rattler

    cache = prefix / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        wanted,
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache, show_progress=False)
    shutil.rmtree(cache)


if __name__ == "__main__":
    import asyncio

    try:
        asyncio.run(_download(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
