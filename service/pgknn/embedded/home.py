"""Where the embedded stack keeps things, and which account may reach them."""

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pgknn.errors import ServerError

if TYPE_CHECKING:
    import pwd

MAX_SOCKET_FOLDER_LENGTH = 85  # a socket's whole path is limited to 103 bytes on macOS, 107 on Linux


def default_home() -> Path:
    import platformdirs

    # Root's own data folder is closed to the account that runs Postgres.
    return Path("/var/lib/pgknn") if os.geteuid() == 0 else platformdirs.user_data_path("pgknn")


def postgres_account(data: Path) -> "pwd.struct_passwd | None":
    """Who runs Postgres in place of root, which it refuses. None for an ordinary user."""
    import pwd  # which Windows lacks

    if os.geteuid() != 0:
        return None
    if data.exists():
        return pwd.getpwuid(data.stat().st_uid)
    with suppress(KeyError):
        return pwd.getpwnam("pgknn")
    return pwd.getpwnam("nobody")


def make_folder(folder: Path) -> None:
    """Create what is missing of `folder`, traversable whatever the umask. What exists is left as it is."""
    for ancestor in (*reversed(folder.parents), folder):
        if not ancestor.exists():
            with suppress(FileExistsError):
                ancestor.mkdir()
                ancestor.chmod(0o755)


def is_world_traversable(folder: Path) -> bool:
    """Whether every account may walk down to `folder`."""
    return all(
        ancestor.stat().st_mode & stat.S_IXOTH for ancestor in (folder, *folder.parents) if ancestor.exists()
    )


def is_simple_path(path: Path, max_length: int) -> bool:
    """Whether `path` is short, and means the same in a URL, a shell and libpq's list of hosts."""
    return len(str(path)) <= max_length and re.fullmatch(r"[\w./-]+", str(path), re.ASCII) is not None


def socket_folder(folder: Path) -> Path:
    """How clients reach a socket in `folder`: directly, or by a short link when its path will not do."""
    if is_simple_path(folder, MAX_SOCKET_FOLDER_LENGTH):
        return folder
    links = Path(f"/tmp/pgknn-{os.geteuid()}")  # not TMPDIR: every process must arrive at the same URL
    links.mkdir(mode=0o700, exist_ok=True)
    found = links.lstat()
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o022:
        raise ServerError(f"{links} is not private to this user. Remove it, or choose a shorter PGKNN_HOME.")
    link = links / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    with suppress(FileExistsError):
        link.symlink_to(folder)
    return link
