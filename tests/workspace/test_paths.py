import pytest

from interlock.domain.errors import CallError
from interlock.domain.names import quoted
from interlock.domain.secrets import holds_secrets
from interlock.workspace.paths import Bounds


@pytest.fixture
def bounds(tmp_path):
    root = tmp_path.resolve() / "ws"
    for folder in (".git", "src/deep", "state", "tree/bare"):
        (root / folder).mkdir(parents=True)
    (root / "tree/.git").write_text("gitdir: bare\n")
    links = {"out": "..", "dangling": "../absent", "loop": "loop", "repo": ".git", "deep": "src/deep", "kept": "state"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    return Bounds(root, root / "state")


def test_a_path_resolves_as_the_kernel_would(bounds):
    paths = {".": ".", "./src//a": "src/a", "deep/../a": "src/a", f"{bounds.root}/deep": "src/deep", "out/ws/a": "a"}
    assert {path: bounds.resolve(path, write=True) for path in paths} == paths
    assert bounds.resolve("dangling", follow=False) == "dangling"


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        *[(path, "outside") for path in ("..", "../ws2/a", "out/a", "dangling", "absent/../out/a", "/a", "~/a")],
        *[(path, "state folder") for path in ("state", "state/a", "kept/a")],
        ("loop/a", "loop"),
        ("", "empty"),
        ("a\0", "NUL"),
        ("\ud800", "Unicode"),
        ("é" * 200, "too long"),
    ],
)
def test_a_path_out_of_bounds_is_refused(bounds, path, reason):
    with pytest.raises(CallError, match=reason):
        bounds.resolve(path)


@pytest.mark.parametrize("path", [".git/config", "src/.git", "src/.GiT/hooks/a", "repo/config", "tree/bare/config"])
def test_git_can_be_read_but_not_written(bounds, path):
    assert bounds.resolve(path)
    with pytest.raises(CallError, match="never write"):
        bounds.resolve(path, write=True)


@pytest.mark.parametrize("name", ["a\nb", "caf\udce9", "\u202ea", '"a\\n"', "設定 1"])
def test_a_name_is_accepted_as_it_was_shown(bounds, name):
    assert quoted(name).isprintable() and bounds.resolve(quoted(name)) == name


def test_secrets_are_known_by_name():
    secret = [".env", "a/.env.local", "prod.env", "id_rsa", "tls.KEY", ".netrc", ".npmrc", ".aws/credentials"]
    public = [".env.example", "id_rsa.pub", "secrets.py", "environment.ts", ".env/lib/a.py", "README.md"]
    assert [name for name in secret + public if holds_secrets(name)] == secret


def test_secrets_are_known_through_links_and_by_content(bounds):
    (bounds.root / "settings").symlink_to(".env")
    (bounds.root / "notes").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\nb3Blbn\n", "utf-16")
    (bounds.root / "parse.py").write_text('HEADER = "-----BEGIN PRIVATE KEY-----"\n')
    names = ["settings", "notes", "parse.py", "loop", "src", "a\0"]
    assert [name for name in names if bounds.is_secret(name)] == ["settings", "notes"]
