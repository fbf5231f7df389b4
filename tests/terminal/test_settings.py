import pytest

from interlock import Harness, UsageError, load_settings

TEXT = 'model = "from-file"\nmax_steps = 7\napprove = "edits"\n'


def loaded(tmp_path, content, **environment):
    (tmp_path / "config.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_settings(environment, home=tmp_path)


def test_the_environment_ranks_above_the_file(tmp_path):
    assert loaded(tmp_path, TEXT).defaults.model == "from-file"
    assert loaded(tmp_path, TEXT, MODEL="second").defaults.model == "second"
    settings = loaded(tmp_path, TEXT, MODEL="second", INTERLOCK_MODEL="first", INTERLOCK_MAX_STEPS="9")
    assert (settings.defaults.model, settings.max_steps, settings.defaults.approve) == ("first", 9, "edits")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(tmp_path, encoding):
    assert loaded(tmp_path, TEXT.replace("\n", "\r\n").encode(encoding)).max_steps == 7


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("model = ", "cannot be read"),
        ('modle = "x"', "modle"),
        ("model = 3", "text in quotes"),
        ("max_steps = 1.5", "whole number"),
        ("grace_s = nan", "grace_s"),
        ('approve = "all"', "--approve all"),
        ('base_url = "http://me:secret@localhost/v1"', "holds a password"),
        ('api = "grpc"', "chat, responses or messages"),
        ('effort = "very high"', "one word"),
        ("max_output_tokens = 0", "the model's own"),
        ("[extra_body]\nsince = 2026-01-01", "JSON cannot carry"),
        ("[extra_body]\nstream = false", "writes itself"),
        ('[extra_headers]\nx-key = "a\\nsecret"', "one line"),
        ('[extra_headers]\n"x-key: secret" = ""', "no header can have"),
        (b'model = "caf\xe9"', "UTF-8"),
    ],
)
def test_a_fault_names_the_file_and_the_cause(tmp_path, content, words):
    with pytest.raises(UsageError, match=words) as refused:
        loaded(tmp_path, content)
    assert "config.toml" in str(refused.value) and "secret" not in str(refused.value)


def test_the_models_settings_come_from_tables_or_from_json(tmp_path):
    text = 'api = "messages"\ncontext_tokens = 128000\n[extra_body]\ntop_k = 5\n[extra_headers]\nx-team = "red"'
    filed = loaded(tmp_path, text)
    assert (filed.api, filed.extra_body, filed.extra_headers) == ("messages", {"top_k": 5}, {"x-team": "red"})
    assert filed.context_tokens_given
    given = loaded(tmp_path, text, INTERLOCK_API="Chat", INTERLOCK_EXTRA_BODY="{}", INTERLOCK_ASYNC_QUESTIONS="1")
    assert (given.api, given.extra_body, given.async_questions) == ("chat", {}, True)
    unset = loaded(tmp_path, "")
    assert (unset.context_tokens_given, unset.async_questions, unset.max_output_tokens) == (False, False, None)


@pytest.mark.parametrize("value", ["x-key: secret", '["secret"]', '{"x-key": ["secret"]}'])
def test_bad_headers_are_refused_without_being_quoted(tmp_path, value):
    with pytest.raises(UsageError, match="INTERLOCK_EXTRA_HEADERS") as refused:
        loaded(tmp_path, "", INTERLOCK_EXTRA_HEADERS=value)
    assert "secret" not in str(refused.value)


def test_secrets_are_not_in_a_repr(tmp_path):
    settings = loaded(tmp_path, "", OPENAI_API_KEY="sk-0123456789", INTERLOCK_DATABASE_URL="postgresql://u:hunter2@h/d")
    assert "sk-0" not in repr(settings) and "hunter2" not in repr(settings) + str(settings.command_environment)


@pytest.mark.parametrize(("content", "mode"), [("config.toml", 0o700), ("someone-elses", 0o755)])
async def test_the_state_folder_is_made_private_unless_it_holds_other_things(tmp_path, content, mode):
    (tmp_path / content).touch()
    tmp_path.chmod(0o755)
    async with Harness(settings=load_settings({}, home=tmp_path, read_file=False)) as harness:
        await harness.threads()
    assert tmp_path.stat().st_mode & 0o777 == mode
    assert (tmp_path / "ledger.db").stat().st_mode & 0o077 == 0
