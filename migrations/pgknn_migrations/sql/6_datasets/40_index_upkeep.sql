-- Keeping a dataset's index current, and dropping its objects.

-- Whether enough rows have been written for an index to be built and measured again.
CREATE OR REPLACE FUNCTION knn._needs_rebuild(id bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM knn._drift WHERE index = id AND state IS NOT NULL);

-- Queues an index job if a large dataset has no index, or if the one it has no longer fits its distances or rows.
CREATE OR REPLACE FUNCTION knn._queue_index_if_needed(dataset text, by_write boolean DEFAULT false) RETURNS void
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
          AND (rows < 5000 OR algorithm <> 'auto' OR description #> '{options,index}' = 'false' OR description ? 'partition_by')
       OR EXISTS (SELECT FROM knn._jobs j WHERE j.dataset = source.uuid AND kind = 'index' AND status = 'queued') THEN
        RETURN;
    END IF;
    -- Each write to a small dataset changes its scaling, and the scan is as quick as an index there.
    IF by_write AND index.id IS NOT NULL AND (knn._current_fit(source.uuid)).small
       AND NOT (algorithm = 'hnsw' AND knn._needs_rebuild(index.id)) THEN
        RETURN;
    END IF;
    space := knn._space_of(description);
    -- Below these sizes a scan takes a few milliseconds.
    IF index.id IS NULL AND (algorithm = 'hnsw' OR rows >= 25000 OR rows * cardinality(space.factors) >= 2000000)
       OR index.id IS NOT NULL AND (knn._why_stale(index, space) IS NOT NULL OR knn._needs_rebuild(index.id)) THEN
        PERFORM knn._queue(dataset, 'index', jsonb_build_object('recall', coalesce(index.target_recall, 0.99), 'automatic', true));
    END IF;
END $$;

-- The index itself and the functions and constants that make its key. The row in knn._indexes stays.
CREATE OR REPLACE FUNCTION knn._drop_index_objects(relation regclass, id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    built text := knn._index_relation(relation, id);
    functions text := (SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_proc
                       WHERE proname = knn._index_name(id) AND pronamespace = 'knn_data'::regnamespace);
BEGIN
    IF built IS NOT NULL THEN
        EXECUTE 'DROP INDEX IF EXISTS ' || built;
    END IF;
    IF functions IS NOT NULL THEN
        EXECUTE 'DROP FUNCTION ' || functions;
    END IF;
    DELETE FROM knn._keys WHERE index = id;
END $$;

-- Before a table is dropped or changed. If the dataset lives on, knn._queue_index_if_needed finds its index stale.
CREATE OR REPLACE FUNCTION knn._drop_indexes(dataset text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped record;
BEGIN
    FOR dropped IN
        UPDATE knn._indexes i SET signature = 0 FROM knn._job_datasets d
        WHERE d.uuid = i.dataset AND d.name = _drop_indexes.dataset RETURNING d.relation, i.id
    LOOP
        PERFORM knn._drop_index_objects(dropped.relation, dropped.id);
    END LOOP;
END $$;

-- A job clears up after itself, and so does its next attempt. This is for one that died and gets no other.
CREATE OR REPLACE FUNCTION knn._clear_abandoned_index() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '20ms' AS $$
DECLARE
    abandoned bigint;
BEGIN
    FOR abandoned IN DELETE FROM knn._indexes WHERE job = NEW.id AND dataset = NEW.dataset AND rows IS NULL RETURNING id LOOP
        PERFORM knn._drop_index_objects((SELECT relation FROM knn._datasets WHERE uuid = NEW.dataset), abandoned);
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN lock_not_available OR insufficient_privilege OR dependent_objects_still_exist THEN
    RETURN NULL;  -- the job is alive after all, or else the dataset's next one does it
END $$;
REVOKE EXECUTE ON FUNCTION knn._clear_abandoned_index FROM PUBLIC;
