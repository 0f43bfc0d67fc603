-- Jobs. These rows are the truth: Redis only carries ids, and may lose or repeat them.

CREATE TABLE knn._jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dataset uuid NOT NULL REFERENCES knn._datasets (uuid) ON DELETE CASCADE,
    kind text NOT NULL,
    request jsonb NOT NULL CHECK (jsonb_typeof(request) = 'object'),
    status text NOT NULL DEFAULT 'queued' CHECK (status IN ('queued', 'running', 'done', 'failed', 'cancelled')),
    runner name,  -- the one role that has written its parts and frozen data, and so may trust them
    spent interval NOT NULL DEFAULT '0',
    parts_done int NOT NULL DEFAULT 0,
    parts_total int NOT NULL DEFAULT 0,
    result json,  -- json keeps the order of keys, which becomes the order of a table's columns
    trials json,
    findings json,
    error text,
    error_class text,
    replaced jsonb,  -- the settings that knn.apply replaced
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    started_at timestamptz,
    finished_at timestamptz,
    applied_at timestamptz
);
CREATE INDEX ON knn._jobs (dataset);
CREATE INDEX ON knn._jobs (id) WHERE status IN ('queued', 'running');

-- The parts of unfinished jobs. A part without a spec is the step that plans the next round or ends the job.
CREATE TABLE knn._parts (
    job bigint REFERENCES knn._jobs ON DELETE CASCADE,
    number int,
    spec text,
    status text NOT NULL DEFAULT 'waiting' CHECK (status IN ('waiting', 'sent', 'running', 'done')),
    attempts int NOT NULL DEFAULT 0,
    error text,
    lease uuid,
    lease_until timestamptz,
    worker uuid,  -- null in a client's process
    pid int,
    owner oid,  -- of the dataset when the part began, which decided the rights that it runs with
    started_at timestamptz,
    payload bytea,
    PRIMARY KEY (job, number)
);
CREATE INDEX ON knn._parts (job, number) WHERE status = 'waiting';
CREATE INDEX ON knn._parts (job) WHERE status IN ('sent', 'running');

-- The data that a job works on. Logged, since an unlogged table is empty after a crash.
CREATE TABLE knn._frozen (
    job bigint REFERENCES knn._jobs ON DELETE CASCADE,
    key text,
    number int,
    chunk bytea NOT NULL,
    PRIMARY KEY (job, key, number)
);
ALTER TABLE knn._frozen ALTER chunk SET STORAGE EXTERNAL;  -- compressing costs more than it saves
ALTER TABLE knn._parts ALTER payload SET STORAGE EXTERNAL;

-- Unlogged, so that heartbeats write no WAL: after a crash each worker reports again within a second.
CREATE UNLOGGED TABLE knn._workers (
    id uuid PRIMARY KEY,
    role name NOT NULL,
    host text NOT NULL,
    pid int NOT NULL,
    concurrency int NOT NULL,
    seen_at timestamptz NOT NULL
);
