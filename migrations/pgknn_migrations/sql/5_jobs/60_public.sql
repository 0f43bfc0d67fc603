-- Queueing, watching and cancelling jobs.

CREATE OR REPLACE FUNCTION knn._add_first_part() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO knn._parts (job, number) VALUES (NEW.id, 0);
    NOTIFY pgknn_jobs;
    RETURN NULL;
END $$;
REVOKE EXECUTE ON FUNCTION knn._add_first_part FROM PUBLIC;

CREATE OR REPLACE FUNCTION knn._queue(dataset text, kind text, request jsonb) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ds knn._datasets := knn._require_owner(dataset);
    job bigint;
BEGIN
    PERFORM knn._require_all_rows(ds, 'and a job needs them all');
    INSERT INTO knn._jobs (dataset, kind, request) VALUES (ds.uuid, kind, request) RETURNING id INTO job;
    RETURN job;
END $$;

CREATE OR REPLACE FUNCTION knn.audit(dataset text, min_score float8 DEFAULT NULL, "limit" int DEFAULT NULL) RETURNS bigint
LANGUAGE sql
RETURN knn._queue(dataset, 'audit', jsonb_strip_nulls(jsonb_build_object('min_score', min_score, 'limit', "limit")));
COMMENT ON FUNCTION knn.audit IS
'Queues a search for suspect labels, conflicting duplicates and outliers, and returns the job''s id. Read knn.findings.';

CREATE OR REPLACE FUNCTION knn.cancel(job bigint) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT knn._check_job_owner(job, knn._session_role());
    SELECT knn._end_job(job, 'cancelled', NULL, NULL);
$$;
COMMENT ON FUNCTION knn.cancel IS 'Cancels a job. Returns false if it had already ended.';

CREATE OR REPLACE FUNCTION knn._job(job bigint) RETURNS knn._jobs LANGUAGE plpgsql STABLE AS $$
DECLARE
    seen knn._jobs;
BEGIN
    SELECT * INTO seen FROM knn._jobs WHERE id = job;
    IF NOT FOUND THEN
        PERFORM knn._check_job_owner(job, current_user);  -- raises
    END IF;
    RETURN seen;
END $$;

CREATE OR REPLACE VIEW knn._job_states WITH (security_invoker) AS
SELECT j.id, d.name AS dataset, j.kind, j.status, j.parts_done, j.parts_total, j.request, j.result::jsonb,
    j.error, j.error_class, j.status IN ('queued', 'running') AND knn._is_attended(j.id) AS attended,
    j.created_at, j.started_at, j.finished_at, j.applied_at
FROM knn._jobs j JOIN knn._job_datasets d ON d.uuid = j.dataset;

CREATE OR REPLACE VIEW knn.jobs WITH (security_invoker) AS SELECT * FROM knn._job_states WHERE kind <> 'upkeep';
COMMENT ON VIEW knn.jobs IS
'Jobs on the datasets that you may read. status is queued, running, done, failed or cancelled; attended is false when no worker is alive to run one.';

CREATE OR REPLACE VIEW knn.trials WITH (security_invoker) AS
SELECT j.id AS job, d.name AS dataset, t.trial, s.k, s.weights, s.metric, s.p, s.scaling,
    t.score, t.std, t.train_score, t.settings
FROM knn._jobs j JOIN knn._job_datasets d ON d.uuid = j.dataset,
    ROWS FROM (json_to_recordset(j.trials) AS (settings jsonb, score float8, std float8, train_score float8))
        WITH ORDINALITY AS t (settings, score, std, train_score, trial),
    jsonb_to_record(t.settings) AS s (k int, weights text, metric text, p float8, scaling text);
COMMENT ON VIEW knn.trials IS
'Each candidate of each finished tune job: its settings, validation score, spread over folds and training score.';

CREATE OR REPLACE VIEW knn.findings WITH (security_invoker) AS
SELECT j.id AS job, d.name AS dataset, f.rank, f.id, f.kind, f.score, f.suggested, f.target
FROM knn._jobs j JOIN knn._job_datasets d ON d.uuid = j.dataset,
    ROWS FROM (json_to_recordset(j.findings) AS (id text, kind text, score float8, suggested text, target text))
        WITH ORDINALITY AS f (id, kind, score, suggested, target, rank);
COMMENT ON VIEW knn.findings IS 'The rows that each finished audit job doubts, in its order, with a suggested label.';

GRANT SELECT ON knn._job_states, knn.jobs, knn.trials, knn.findings TO PUBLIC;
