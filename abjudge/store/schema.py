"""The format of results.db. A released migration is never edited: add another."""

from sqlite_utils import Database, Migrations

APPLICATION_ID = 0x61626A64  # "abjd": tells our files from other SQLite files
migrations = Migrations("abjudge")

_PAIR = "run INTEGER NOT NULL, task INTEGER NOT NULL, subject TEXT NOT NULL, arm TEXT NOT NULL, repeat INTEGER NOT NULL"
_FIRST = [
    f"PRAGMA application_id = {APPLICATION_ID}",
    # The ledger. `key` hashes the whole request. A row with `failure` is never an answer.
    """CREATE TABLE calls (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL, draw TEXT NOT NULL, run INTEGER NOT NULL, model TEXT NOT NULL,
        text TEXT, stop TEXT, version TEXT, failure TEXT, detail TEXT, cap INTEGER, input_tokens INTEGER,
        output_tokens INTEGER, cached_tokens INTEGER, reasoning_tokens INTEGER,
        cost_usd REAL, created REAL NOT NULL)""",
    "CREATE INDEX calls_by_request ON calls (key, draw)",
    """CREATE TABLE batches (
        id TEXT PRIMARY KEY, run INTEGER NOT NULL, model TEXT NOT NULL, endpoint TEXT NOT NULL, cap INTEGER,
        collected INTEGER NOT NULL DEFAULT 0)""",
    """CREATE TABLE runs (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL, kind TEXT NOT NULL,
        parent TEXT, fingerprint TEXT NOT NULL, fresh INTEGER NOT NULL, status TEXT NOT NULL,
        started REAL NOT NULL, updated REAL NOT NULL, folder TEXT NOT NULL, file TEXT, seed INTEGER NOT NULL,
        tasks INTEGER NOT NULL DEFAULT 0, tasks_version TEXT NOT NULL DEFAULT '', headline TEXT, progress TEXT,
        experiment TEXT NOT NULL, details TEXT NOT NULL DEFAULT '{}', result TEXT)""",
    "CREATE TABLE task_bodies (digest TEXT PRIMARY KEY, body TEXT NOT NULL)",
    # `task` is the place in the run's seeded order; `lead` decides which arm is shown first.
    """CREATE TABLE tasks (
        run INTEGER NOT NULL, task INTEGER NOT NULL, id TEXT NOT NULL, category TEXT NOT NULL, source TEXT NOT NULL,
        high_risk INTEGER NOT NULL, lead INTEGER NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (run, task))
        WITHOUT ROWID""",
    "CREATE INDEX tasks_by_id ON tasks (id)",
    # `text` is set only where no single call holds it: a conversation, or an answer from a column.
    f"""CREATE TABLE answers (
        {_PAIR}, call INTEGER, digest TEXT, chars INTEGER, stop TEXT, version TEXT, missing TEXT, passed INTEGER,
        score REAL, input_tokens INTEGER, output_tokens INTEGER, cost_usd REAL, grades TEXT, detail TEXT, text TEXT,
        PRIMARY KEY (run, task, subject, arm, repeat))""",
    # `score` is the win score: 1, 0.5 or 0, or an imported probability. `rank` sorts the most telling pairs first.
    f"""CREATE TABLE pairs (
        {_PAIR}, margin REAL, score REAL, outcome TEXT NOT NULL, missing TEXT, missing_arm TEXT, human REAL,
        input_tokens INTEGER, output_tokens INTEGER, cost_usd REAL, rank REAL NOT NULL,
        PRIMARY KEY (run, task, subject, arm, repeat)) WITHOUT ROWID""",
    "CREATE INDEX pairs_by_rank ON pairs (run, rank, outcome)",
    # `first` is the side shown as Response A: control, treatment, or '' where there was no order.
    f"""CREATE TABLE judgments (
        {_PAIR}, judge TEXT NOT NULL, first TEXT NOT NULL, margin REAL, control_score REAL, treatment_score REAL,
        control_marks TEXT, treatment_marks TEXT, justification TEXT, missing TEXT,
        PRIMARY KEY (run, task, subject, arm, repeat, judge, first))""",
    f"""CREATE TABLE votes (
        {_PAIR}, reviewer TEXT NOT NULL, score REAL NOT NULL, note TEXT NOT NULL, created REAL NOT NULL,
        PRIMARY KEY (run, task, subject, arm, repeat, reviewer))""",
    # A person's pass or fail belongs to the words of the task and the answer, in whichever run they recur.
    """CREATE TABLE marks (
        task_digest TEXT NOT NULL, answer_digest TEXT NOT NULL, passed INTEGER NOT NULL, reason TEXT NOT NULL,
        reviewer TEXT NOT NULL, created REAL NOT NULL, PRIMARY KEY (task_digest, answer_digest))""",
    """CREATE VIEW answer_results AS
        SELECT r.id AS run, t.id AS task_id, t.category, t.source, json_extract(b.body, '$.turns[0]') AS input,
            a.subject, a.arm, a.repeat, coalesce(a.text, c.text) AS answer, a.stop, a.missing, a.passed, a.score,
            a.grades, a.version, a.input_tokens, a.output_tokens, a.cost_usd
        FROM answers a JOIN runs r ON r.number = a.run JOIN tasks t ON t.run = a.run AND t.task = a.task
        JOIN task_bodies b ON b.digest = t.digest LEFT JOIN calls c ON c.id = a.call""",
    """CREATE VIEW pair_results AS
        SELECT r.id AS run, t.id AS task_id, t.category, t.source, json_extract(b.body, '$.turns[0]') AS input,
            p.subject, p.arm, p.repeat,
            coalesce(ca.text, cc.text) AS control_answer, coalesce(ta.text, tc.text) AS treatment_answer,
            group_concat(CASE j.first WHEN 'treatment' THEN p.arm WHEN 'control' THEN 'control' END) AS arm_a,
            group_concat(j.judge) AS judges,
            avg(j.control_score) AS control_score, avg(j.treatment_score) AS treatment_score,
            '[' || group_concat(j.control_marks) || ']' AS control_marks,
            '[' || group_concat(j.treatment_marks) || ']' AS treatment_marks,
            group_concat(j.justification, char(10)) AS justification,
            ca.passed AS control_passed, ta.passed AS treatment_passed,
            p.margin, p.outcome, p.missing, p.missing_arm, p.input_tokens, p.output_tokens, p.cost_usd
        FROM pairs p JOIN runs r ON r.number = p.run JOIN tasks t ON t.run = p.run AND t.task = p.task
        JOIN task_bodies b ON b.digest = t.digest
        LEFT JOIN answers ca ON (ca.run, ca.task, ca.subject, ca.arm, ca.repeat)
            = (p.run, p.task, p.subject, 'control', p.repeat)
        LEFT JOIN answers ta ON (ta.run, ta.task, ta.subject, ta.arm, ta.repeat)
            = (p.run, p.task, p.subject, p.arm, p.repeat)
        LEFT JOIN calls cc ON cc.id = ca.call LEFT JOIN calls tc ON tc.id = ta.call
        LEFT JOIN judgments j ON (j.run, j.task, j.subject, j.arm, j.repeat)
            = (p.run, p.task, p.subject, p.arm, p.repeat)
        GROUP BY r.id, p.task, p.subject, p.arm, p.repeat""",
]


@migrations()
def m001_first_format(db: Database) -> None:
    for statement in _FIRST:
        db.execute(statement)
