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

-- Findings name rows, so a role that row-level security restricts sees no job.
ALTER TABLE knn._jobs ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON knn._jobs FOR SELECT USING (EXISTS (
    SELECT FROM knn._job_datasets d
    WHERE d.uuid = dataset AND has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation)
));
CREATE POLICY owners_queue ON knn._jobs FOR INSERT WITH CHECK (EXISTS (
    SELECT FROM knn._job_datasets d WHERE d.uuid = dataset AND pg_has_role(d.owner, 'USAGE')
));
CREATE POLICY owners_change ON knn._jobs FOR UPDATE USING (EXISTS (
    SELECT FROM knn._job_datasets d WHERE d.uuid = dataset AND pg_has_role(d.owner, 'USAGE')
));
GRANT SELECT, INSERT (dataset, kind, request), UPDATE (replaced, applied_at) ON knn._jobs TO PUBLIC;

CREATE TYPE knn._lease AS (job bigint, part int, lease uuid);

CREATE TRIGGER add_first_part AFTER INSERT ON knn._jobs FOR EACH ROW EXECUTE FUNCTION knn._add_first_part();
ALTER TABLE knn._jobs ENABLE ALWAYS TRIGGER add_first_part;

-- A cast needs a type of our own. With these, k => 3 is as good as k => ARRAY[3].
CREATE DOMAIN knn._candidate AS float8;
CREATE FUNCTION knn._sole_candidate(number anyelement) RETURNS knn._candidate[]  -- defined in sql/
LANGUAGE sql AS 'SELECT NULL::knn._candidate[]';
CREATE CAST (smallint AS knn._candidate[]) WITH FUNCTION knn._sole_candidate AS IMPLICIT;
CREATE CAST (int AS knn._candidate[]) WITH FUNCTION knn._sole_candidate AS IMPLICIT;
CREATE CAST (bigint AS knn._candidate[]) WITH FUNCTION knn._sole_candidate AS IMPLICIT;
CREATE CAST (numeric AS knn._candidate[]) WITH FUNCTION knn._sole_candidate AS IMPLICIT;
CREATE CAST (float8 AS knn._candidate[]) WITH FUNCTION knn._sole_candidate AS IMPLICIT;
