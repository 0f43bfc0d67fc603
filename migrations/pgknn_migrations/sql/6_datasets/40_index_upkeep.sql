-- Keeping a dataset's index current, and dropping its objects.

-- Whether enough rows have been written for an index to be built and measured again.
CREATE OR REPLACE FUNCTION knn._needs_rebuild(id bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM knn._indexes i WHERE i.id = $1 AND knn._total_drift(dataset) - drift_mark >= size / 2.0);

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
    is_wanted boolean;
BEGIN
    IF source.secured OR rows = 0 OR description -> 'features' = '[]' OR knn._awaits_metric(description)
       OR index.id IS NULL AND algorithm <> 'hnsw'
          AND (rows < 1000 OR algorithm <> 'auto' OR description #> '{options,index}' = 'false')
       OR EXISTS (SELECT FROM knn._jobs j WHERE j.dataset = source.uuid AND kind = 'index' AND status = 'queued') THEN
        RETURN;
    END IF;
    -- Each write to a small dataset changes its scaling, and the scan is as quick as an index there.
    IF by_write AND index.id IS NOT NULL AND (knn._current_fit(source.uuid)).small
       AND NOT (algorithm = 'hnsw' AND knn._needs_rebuild(index.id)) THEN
        RETURN;
    END IF;
    space := knn._space_of(description);
    is_wanted := algorithm = 'hnsw' OR (knn._adoptable_index(description, space)).index IS NOT NULL
        OR CASE WHEN space.partition_column IS NULL THEN knn._is_worth_indexing(rows, cardinality(space.factors))
                ELSE (knn._current_encoding(source.uuid, space)).large_partitions <> '{}' END;
    IF (CASE WHEN index.id IS NULL OR index.adopted IS NOT NULL AND knn._index_relation(source.relation, index) IS NULL THEN is_wanted
             ELSE knn._why_stale(index, space) IS NOT NULL OR knn._needs_rebuild(index.id) END) THEN
        PERFORM knn._queue(dataset, 'index', jsonb_build_object('recall', coalesce(index.target_recall, 0.99), 'automatic', true));
    END IF;
END $$;

-- Before a table is dropped or changed: drops its encodings, with any index on them, and an index that release 0.1 built on
-- the table itself. If the dataset lives on, knn._queue_index_if_needed finds its index stale.
CREATE OR REPLACE FUNCTION knn._drop_indexes(dataset text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source knn._job_datasets := (SELECT d FROM knn._job_datasets d WHERE d.name = dataset);
    index knn._indexes;
BEGIN
    FOR index IN UPDATE knn._indexes i SET signature = 0 WHERE i.dataset = source.uuid RETURNING * LOOP
        IF num_nonnulls(index.encoding, index.adopted) = 0 AND knn._index_relation(source.relation, index) IS NOT NULL THEN
            PERFORM knn._lock_table(source.relation);
            EXECUTE format('DROP INDEX %s', knn._index_relation(source.relation, index));
        END IF;
    END LOOP;
    DELETE FROM knn._encodings e WHERE e.dataset = source.uuid;
    PERFORM knn._drop_retired_encodings();  -- now, so that the same transaction can drop their owner
END $$;

-- A job clears up after itself, and so does its next attempt. This is for one that died and gets no other.
CREATE OR REPLACE FUNCTION knn._clear_abandoned_index() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '20ms' AS $$
BEGIN
    DELETE FROM knn._indexes WHERE job = NEW.id AND dataset = NEW.dataset AND rows IS NULL;
    DELETE FROM knn._encodings WHERE job = NEW.id AND dataset = NEW.dataset AND NOT in_service;
    RETURN NULL;
EXCEPTION WHEN lock_not_available THEN
    RETURN NULL;  -- the job is alive after all, or else the dataset's next one does it
END $$;
REVOKE EXECUTE ON FUNCTION knn._clear_abandoned_index FROM PUBLIC;
