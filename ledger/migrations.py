"""The ledger's schema, as named steps that only go forward. Never change a released step: add one."""

from ..domain.errors import UsageError
from ..domain.plain import stamp
from .database import Database

_FIRST = """
CREATE TABLE hosts (
    id TEXT PRIMARY KEY, name TEXT NOT NULL, worker_seen DOUBLE PRECISION
);
CREATE TABLE threads (
    id TEXT PRIMARY KEY, workspace TEXT NOT NULL, host TEXT NOT NULL, options TEXT NOT NULL,
    updated_at TEXT NOT NULL, run TEXT,
    owner TEXT, owner_seen DOUBLE PRECISION,
    controls INTEGER NOT NULL DEFAULT 0, acknowledged INTEGER NOT NULL DEFAULT 0,
    start_next INTEGER NOT NULL DEFAULT 0, compact INTEGER NOT NULL DEFAULT 0, deleting INTEGER NOT NULL DEFAULT 0,
    last_event INTEGER NOT NULL DEFAULT 0, last_row INTEGER NOT NULL DEFAULT 0,
    context_tokens INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX threads_by_workspace ON threads (workspace, updated_at);
CREATE INDEX threads_by_time ON threads (updated_at);
CREATE INDEX threads_wanted ON threads (host) WHERE controls > acknowledged;
CREATE INDEX threads_owned ON threads (host) WHERE owner IS NOT NULL;

CREATE TABLE runs (
    id TEXT PRIMARY KEY, thread TEXT NOT NULL, seq INTEGER NOT NULL, workspace TEXT NOT NULL,
    state TEXT NOT NULL, hold TEXT, generation INTEGER NOT NULL DEFAULT 1,
    started_at TEXT NOT NULL, ended_at TEXT, cause TEXT, reason TEXT,
    approve_all INTEGER NOT NULL DEFAULT 0, budget_s DOUBLE PRECISION,
    requests INTEGER NOT NULL DEFAULT 0, input_tokens BIGINT NOT NULL DEFAULT 0,
    cached_tokens BIGINT NOT NULL DEFAULT 0, output_tokens BIGINT NOT NULL DEFAULT 0,
    rejected TEXT, rejections INTEGER NOT NULL DEFAULT 0,
    aftermath TEXT NOT NULL DEFAULT 'review', hurry INTEGER NOT NULL DEFAULT 0,
    dispatch_closed_at TEXT, stop_requested_at TEXT, stop_confirmed_at TEXT,
    stop_attempts INTEGER NOT NULL DEFAULT 0, survivors TEXT NOT NULL DEFAULT '[]',
    late_results INTEGER NOT NULL DEFAULT 0, not_covered TEXT NOT NULL DEFAULT '[]', notes TEXT NOT NULL DEFAULT '[]',
    abandoned INTEGER NOT NULL DEFAULT 0, undone INTEGER NOT NULL DEFAULT 0, expired INTEGER NOT NULL DEFAULT 0,
    task TEXT NOT NULL, answer TEXT
);
CREATE INDEX runs_by_thread ON runs (thread, seq);
CREATE INDEX runs_stopping ON runs (workspace) WHERE state = 'stopping';

CREATE TABLE prompts (thread TEXT PRIMARY KEY, run TEXT NOT NULL, text TEXT NOT NULL);

CREATE TABLE messages (
    thread TEXT NOT NULL, agent TEXT NOT NULL, seq INTEGER NOT NULL, run TEXT,
    role TEXT NOT NULL, hidden INTEGER NOT NULL DEFAULT 0, covers INTEGER, text TEXT NOT NULL, provider TEXT,
    PRIMARY KEY (thread, agent, seq)
);

CREATE TABLE calls (
    id TEXT PRIMARY KEY, thread TEXT NOT NULL, run TEXT NOT NULL, agent TEXT NOT NULL,
    message INTEGER NOT NULL, seq INTEGER NOT NULL, tool TEXT NOT NULL,
    state TEXT NOT NULL, answered INTEGER NOT NULL DEFAULT 0, in_flight INTEGER NOT NULL DEFAULT 0,
    action TEXT, stage TEXT, request TEXT, cleared INTEGER NOT NULL DEFAULT 0, job TEXT,
    cause TEXT, reason TEXT, stop TEXT, stop_reason TEXT,
    wants_background INTEGER NOT NULL DEFAULT 0, lost INTEGER NOT NULL DEFAULT 0,
    started_at TEXT, exit_status INTEGER, snapshot TEXT, snapshot_at DOUBLE PRECISION,
    output_read BIGINT NOT NULL DEFAULT 0, confinement TEXT, flaw TEXT, note TEXT,
    arguments TEXT NOT NULL, diff TEXT, provider TEXT, proposal TEXT, late TEXT, result TEXT, ending TEXT
);
CREATE INDEX calls_by_run ON calls (run, seq);
CREATE INDEX calls_by_message ON calls (thread, message);
CREATE INDEX calls_open ON calls (thread) WHERE answered = 0;
CREATE INDEX calls_in_flight ON calls (thread) WHERE in_flight = 1;

CREATE TABLE requests (
    id TEXT PRIMARY KEY, thread TEXT NOT NULL, run TEXT NOT NULL, agent TEXT NOT NULL, seq INTEGER NOT NULL,
    kind TEXT NOT NULL, state TEXT NOT NULL, blocking INTEGER NOT NULL, calls TEXT NOT NULL,
    text TEXT, options TEXT NOT NULL, answer TEXT
);
CREATE INDEX requests_by_thread ON requests (thread, kind, seq);
CREATE INDEX requests_pending ON requests (thread) WHERE state = 'pending';

CREATE TABLE changes (
    thread TEXT NOT NULL, seq INTEGER NOT NULL, run TEXT NOT NULL, call_id TEXT NOT NULL,
    workspace TEXT NOT NULL, at DOUBLE PRECISION NOT NULL, path TEXT NOT NULL, path_key TEXT NOT NULL,
    before_entry TEXT, after_entry TEXT, doubtful INTEGER NOT NULL, diff TEXT,
    PRIMARY KEY (thread, seq)
);
CREATE INDEX changes_by_run ON changes (run, path_key);
CREATE INDEX changes_by_time ON changes (workspace, at);

CREATE TABLE effects (
    run TEXT NOT NULL, path TEXT NOT NULL, path_key TEXT NOT NULL, id TEXT NOT NULL, thread TEXT NOT NULL,
    change TEXT NOT NULL, state TEXT NOT NULL, revertible INTEGER NOT NULL, only_when_named INTEGER NOT NULL,
    calls TEXT NOT NULL, note TEXT,
    PRIMARY KEY (run, path_key)
);
CREATE INDEX effects_by_thread ON effects (thread, state);

CREATE TABLE operations (
    id TEXT PRIMARY KEY, thread TEXT NOT NULL, run TEXT NOT NULL, call_id TEXT NOT NULL, seq INTEGER NOT NULL,
    effect TEXT NOT NULL, compensates TEXT, outcome TEXT NOT NULL, state TEXT NOT NULL,
    actions TEXT NOT NULL, remote_id TEXT, saved TEXT, note TEXT
);
CREATE INDEX operations_by_run ON operations (run, seq);
CREATE INDEX operations_by_thread ON operations (thread);

CREATE TABLE reverts (
    thread TEXT NOT NULL, seq INTEGER NOT NULL, run TEXT NOT NULL, kind TEXT NOT NULL, state TEXT NOT NULL,
    named TEXT, takes_back INTEGER, steps TEXT, outcome TEXT,
    PRIMARY KEY (thread, seq)
);

CREATE TABLE inbox (
    thread TEXT NOT NULL, seq INTEGER NOT NULL, id TEXT NOT NULL, agent TEXT NOT NULL, run TEXT,
    mode TEXT, state TEXT NOT NULL, wakes INTEGER NOT NULL, about TEXT, text TEXT NOT NULL,
    PRIMARY KEY (thread, seq)
);
CREATE INDEX inbox_accepted ON inbox (thread) WHERE state = 'accepted';

CREATE TABLE events (
    thread TEXT NOT NULL, seq INTEGER NOT NULL, run TEXT, at TEXT NOT NULL, type TEXT NOT NULL, data TEXT NOT NULL,
    PRIMARY KEY (thread, seq)
)
"""

_IMAGES_AND_COSTS = """
ALTER TABLE messages ADD COLUMN images TEXT;
ALTER TABLE messages ADD COLUMN answers TEXT;
ALTER TABLE calls ADD COLUMN images TEXT;
ALTER TABLE calls ADD COLUMN compact INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN cost_usd DOUBLE PRECISION
"""

_CALLERS_GRAPHS = """
ALTER TABLE calls ADD COLUMN edited TEXT;
ALTER TABLE requests ADD COLUMN shown TEXT;
CREATE TABLE seen (thread TEXT NOT NULL, name TEXT NOT NULL, became TEXT NOT NULL, PRIMARY KEY (thread, name))
"""

_GIT_AND_FOLDERS = """
ALTER TABLE effects ADD COLUMN title TEXT;
ALTER TABLE effects ADD COLUMN folder INTEGER NOT NULL DEFAULT 0
"""

_REWINDS = """
ALTER TABLE reverts ADD COLUMN batch INTEGER;
ALTER TABLE reverts ADD COLUMN rewind TEXT;
UPDATE reverts SET batch = seq;
ALTER TABLE runs ADD COLUMN rewound INTEGER;
ALTER TABLE runs ADD COLUMN reverted_at TEXT;
ALTER TABLE messages ADD COLUMN rewound INTEGER;
ALTER TABLE inbox ADD COLUMN rewound INTEGER
"""

_HUNKS = """
ALTER TABLE requests ADD COLUMN left_out TEXT;
ALTER TABLE requests ADD COLUMN reason TEXT;
ALTER TABLE requests ADD COLUMN narrowed INTEGER
"""

_DRAFTS = """
ALTER TABLE threads ADD COLUMN draft TEXT;
ALTER TABLE calls ADD COLUMN drafted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE requests ADD COLUMN checks TEXT
"""

# A thread that rehearsed its commands stays confined. The key that is renamed comes after `sandbox`, so it wins.
_NO_REHEARSALS = """
UPDATE threads SET options = REPLACE(options, '"rehearse": true', '"sandbox": true');
UPDATE calls SET in_flight = 0 WHERE in_flight = 1 AND state = 'proposed'
"""

_ONE_SANDBOX = """
ALTER TABLE calls ADD COLUMN networked INTEGER NOT NULL DEFAULT 0;
UPDATE calls SET networked = 1 WHERE confinement = 'networked';
UPDATE calls SET confinement = 'sandbox' WHERE confinement IN ('offline', 'networked');
UPDATE calls SET confinement = 'draft' WHERE drafted = 1;
ALTER TABLE calls DROP COLUMN drafted;
ALTER TABLE requests ADD COLUMN hidden TEXT
"""

_GRANTS = """
ALTER TABLE threads ADD COLUMN grants TEXT;
ALTER TABLE calls ADD COLUMN needs TEXT
"""

_ATTACHMENTS = """
ALTER TABLE inbox ADD COLUMN attached TEXT NOT NULL DEFAULT '';
ALTER TABLE messages ADD COLUMN attached_at INTEGER
"""

_COMMENTS = """
ALTER TABLE requests ADD COLUMN comments TEXT;
ALTER TABLE requests ADD COLUMN revise INTEGER;
ALTER TABLE requests ADD COLUMN reviewed TEXT;
ALTER TABLE requests ADD COLUMN since TEXT
"""

# Before `attached_at`, only its heading marked an attachment. All of such a message is now masked as one.
_OLD_ATTACHMENTS = """
UPDATE messages SET attached_at = 0 WHERE attached_at IS NULL AND role IN ('user', 'notice')
    AND (text LIKE '%, which is data:%' OR text LIKE '%, as attached in the editor:%')
"""

MIGRATIONS: dict[str, str] = {
    "001_first_schema": _FIRST,
    "002_images_and_costs": _IMAGES_AND_COSTS,
    "003_callers_graphs": _CALLERS_GRAPHS,
    "004_git_and_folders": _GIT_AND_FOLDERS,
    "005_rewinds": _REWINDS,
    "006_hunks": _HUNKS,
    "007_subjects": "ALTER TABLE messages ADD COLUMN subject TEXT",
    "008_drafts": _DRAFTS,
    "009_no_rehearsals": _NO_REHEARSALS,
    "010_one_sandbox": _ONE_SANDBOX,
    "011_grants": _GRANTS,
    "012_checkouts": "ALTER TABLE runs ADD COLUMN checkouts TEXT",
    "013_attachments": _ATTACHMENTS,
    "014_comments": _COMMENTS,
    "015_old_attachments": _OLD_ATTACHMENTS,
}

THREAD_TABLES = (
    "runs",
    "prompts",
    "messages",
    "calls",
    "requests",
    "changes",
    "effects",
    "operations",
    "reverts",
    "inbox",
    "events",
    "seen",
)
"""The tables whose rows belong to a thread, by their `thread` column."""


def migrate(db: Database) -> None:
    if _applied(db) == set(MIGRATIONS):
        return
    with db.transaction(write=True):
        db.lock_schema()
        db.run("CREATE TABLE IF NOT EXISTS ledger_migrations (name TEXT PRIMARY KEY, applied_at TEXT NOT NULL)")
        applied = _applied(db)
        for name, script in MIGRATIONS.items():
            if name not in applied:
                for statement in script.split(";"):
                    db.run(statement)
                db.insert("ledger_migrations", name=name, applied_at=stamp())


def _applied(db: Database) -> set[str]:
    if not db.has_table("ledger_migrations"):
        return set()
    applied = {row["name"] for row in db.all("SELECT name FROM ledger_migrations")}
    if unknown := sorted(applied - set(MIGRATIONS)):
        raise UsageError(
            f"The store ({db.describe()}) was written by a newer version of Interlock: this one does not know "
            f"its migration {unknown[0]}. Upgrade Interlock. Nothing was changed."
        )
    return applied
