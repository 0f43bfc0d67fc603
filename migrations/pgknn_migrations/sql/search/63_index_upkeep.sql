-- Asking for an index, keeping it current, reporting on it and dropping it.

CREATE OR REPLACE FUNCTION knn.create_index(dataset text, recall float8 DEFAULT 0.99) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    IF (recall > 0 AND recall <= 1) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('An index on dataset %L cannot aim for recall %s', dataset, coalesce(recall::text, 'null')),
            HINT = 'Give a share above 0 and at most 1, such as 0.99.';
    END IF;
    RETURN knn._queue(dataset, 'index', jsonb_build_object('recall', recall));
END $$;
COMMENT ON FUNCTION knn.create_index IS
    'Queues a job that builds an HNSW index, anew if there is one, and measures its recall, and returns the job''s id. Read knn.indexes.';

-- Whether enough rows have been written for an index to be built and measured again.
CREATE OR REPLACE FUNCTION knn._is_due(id bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM knn._wear WHERE index = id AND state IS NOT NULL);

-- Queues an index job if a large dataset has no index, or if the one it has no longer fits its distances or rows.
CREATE OR REPLACE FUNCTION knn._space_changed(dataset text, by_write boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source knn._job_datasets := (SELECT d FROM knn._job_datasets d WHERE d.name = dataset);
    description jsonb := knn._describe(dataset);
    algorithm text := description #>> '{settings,algorithm}';
    rows bigint := description #>> '{fit,rows}';
    index knn._indexes := (SELECT i FROM knn._indexes i WHERE i.dataset = source.uuid AND held_out IS NULL
                           ORDER BY id DESC LIMIT 1);
    space knn._space;
BEGIN
    IF source.secured OR rows = 0 OR description -> 'features' = '[]'
       OR index.id IS NULL AND algorithm <> 'hnsw'
          AND (rows < 5000 OR algorithm <> 'auto' OR description #> '{options,index}' = 'false')
       OR EXISTS (SELECT FROM knn._jobs j WHERE j.dataset = source.uuid AND kind = 'index' AND status = 'queued') THEN
        RETURN;
    END IF;
    -- Each write to a small dataset changes its scaling, and the scan is as quick as an index there.
    IF by_write AND index.id IS NOT NULL AND (knn._current_fit(source.uuid)).small
       AND NOT (algorithm = 'hnsw' AND knn._is_due(index.id)) THEN
        RETURN;
    END IF;
    space := knn._space_of(description);
    -- Below these sizes a scan takes a few milliseconds.
    IF index.id IS NULL AND (algorithm = 'hnsw' OR rows >= 25000 OR rows * cardinality(space.factors) >= 2000000)
       OR index.id IS NOT NULL AND (knn._why_stale(index, space) IS NOT NULL OR knn._is_due(index.id)) THEN
        PERFORM knn._queue(dataset, 'index', jsonb_build_object('recall', coalesce(index.target, 0.99), 'automatic', true));
    END IF;
END $$;

-- The index itself and the functions and constants that make its key. The row in knn._indexes stays.
CREATE OR REPLACE FUNCTION knn._drop_index_objects(id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    functions text := (SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_proc
                       WHERE proname = knn._index_name(id) AND pronamespace = 'knn_data'::regnamespace);
BEGIN
    EXECUTE 'DROP INDEX IF EXISTS knn_data.' || knn._index_name(id);
    IF functions IS NOT NULL THEN
        EXECUTE 'DROP FUNCTION ' || functions;
    END IF;
    DELETE FROM knn._keys WHERE index = id;
END $$;

-- Before a table is dropped or changed. If the dataset lives on, knn._space_changed finds its index stale.
CREATE OR REPLACE FUNCTION knn._drop_indexes(dataset text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped bigint;
BEGIN
    FOR dropped IN
        UPDATE knn._indexes i SET signature = 0 FROM knn._job_datasets d
        WHERE d.uuid = i.dataset AND d.name = _drop_indexes.dataset RETURNING i.id
    LOOP
        PERFORM knn._drop_index_objects(dropped);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION knn.drop_index(dataset text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned knn._datasets := knn._take(dataset);
    revised knn._datasets := owned;
BEGIN
    PERFORM knn._stop_index_build(owned.relation), knn._lock_table(owned.relation), knn._drop_indexes(dataset);
    PERFORM knn.cancel(j.id) FROM knn._jobs j WHERE j.dataset = owned.uuid AND kind = 'index' AND status IN ('queued', 'running');
    DELETE FROM knn._indexes i WHERE i.dataset = owned.uuid;
    DELETE FROM knn._wear w WHERE w.dataset = owned.uuid;
    revised.description := jsonb_set(owned.description, '{options,index}', 'false');
    IF owned.description #>> '{settings,algorithm}' = 'hnsw' THEN
        revised.description := jsonb_set(revised.description, '{settings,algorithm}', '"auto"');
    END IF;
    PERFORM knn._revise(owned, revised);
END $$;
COMMENT ON FUNCTION knn.drop_index IS
    'Drops a dataset''s index and cancels its index jobs. None is queued again until you ask for one, so algorithm hnsw becomes auto.';

-- A job clears up after itself, and so does its next attempt. This is for one that died and gets no other.
CREATE OR REPLACE FUNCTION knn._clear_abandoned_index() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '20ms' AS $$
DECLARE
    abandoned bigint;
BEGIN
    FOR abandoned IN DELETE FROM knn._indexes WHERE job = NEW.id AND dataset = NEW.dataset AND rows IS NULL RETURNING id LOOP
        PERFORM knn._drop_index_objects(abandoned);
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN lock_not_available OR insufficient_privilege OR dependent_objects_still_exist THEN
    RETURN NULL;  -- the job is alive after all, or else the dataset's next one does it
END $$;
REVOKE EXECUTE ON FUNCTION knn._clear_abandoned_index FROM PUBLIC;

CREATE OR REPLACE VIEW knn.indexes WITH (security_invoker) AS
SELECT d.name AS dataset, state.status, state.status = 'ready' AS ready, i.recall, i.target, i.ef_search, i.changed,
       i.speed_up,
       CASE state.status
           WHEN 'stale' THEN stale.reason
           WHEN 'missing' THEN 'It was dropped, or its build was cut short. Create it again.'
           WHEN 'building' THEN 'It is being built and measured.'
           WHEN 'queued' THEN 'Its job is waiting for a worker.'
           ELSE i.reason END AS reason,
       i.k, i.queries, i.rows, built.relation AS index, pg_relation_size(built.relation) AS bytes,
       coalesce(pending.id, i.job) AS job
FROM knn._job_datasets d
LEFT JOIN knn._indexes i ON i.id = (  -- the one in service, or else the latest
    SELECT id FROM knn._indexes WHERE dataset = d.uuid AND held_out IS NULL
    ORDER BY (accurate AND knn._index_relation(id) IS NOT NULL) IS TRUE DESC, id DESC LIMIT 1)
LEFT JOIN LATERAL (SELECT id, status FROM knn._jobs
                   WHERE dataset = d.uuid AND kind = 'index' AND status IN ('queued', 'running')
                   ORDER BY id LIMIT 1) pending ON true,
knn._index_relation(i.id) AS built (relation),
LATERAL (SELECT CASE WHEN i.rows IS NOT NULL THEN knn._why_stale(i, knn._space_of(knn._describe(d.name))) END AS reason
         OFFSET 0) stale,
LATERAL (SELECT CASE
    WHEN i.rows IS NULL THEN CASE pending.status WHEN 'running' THEN 'building' WHEN 'queued' THEN 'queued' ELSE 'missing' END
    WHEN stale.reason IS NOT NULL THEN 'stale'
    WHEN i.accurate AND built.relation IS NULL THEN 'missing'
    WHEN i.reason IS NOT NULL THEN 'unused'
    ELSE 'ready' END AS status OFFSET 0) state
WHERE i.id IS NOT NULL OR pending.id IS NOT NULL;
COMMENT ON VIEW knn.indexes IS
    'Each dataset''s index: its measured recall, the share of predictions it changes, its speed-up over the scan, '
    'and if it is not ready, the reason.';
GRANT SELECT ON knn.indexes TO PUBLIC;
