-- Upkeep: the job that renews what is derived from a dataset's rows. Writers never queue it, and knn.jobs does not list it.

-- The steps that are due, in the order in which they run. jobs/upkeep.py has a function for each name. Every worker asks this
-- about once a second, perhaps with more rights than the owner, so a test reads only the catalog and the log, never the table.
CREATE OR REPLACE FUNCTION knn._due_upkeep(ds knn._datasets) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    due text[] := array_remove(ARRAY[
        CASE WHEN knn._has_other_columns(ds) THEN 'columns' END,
        CASE WHEN knn._is_embedding_due(ds) THEN 'embed' END,
        CASE WHEN knn._is_learning_due(ds) THEN 'learn' END,
        CASE WHEN knn._is_refit_due(ds) THEN 'refit' END,
        CASE WHEN knn._needs_pruning(ds.uuid) THEN 'prune' END,
        CASE WHEN knn._is_encoding_due(ds) AND NOT knn._awaits_metric(ds.description) THEN 'encode' END,
        CASE WHEN knn._is_rebuild_due(ds.uuid) THEN 'index' END,
        CASE WHEN knn._is_calibration_due(ds) AND NOT knn._awaits_metric(ds.description) THEN 'calibrate' END
    ], NULL);
BEGIN
    RETURN CASE WHEN knn._awaits_embeddings(ds) THEN knn._names(to_jsonb(due) - '{learn,encode,index,calibrate}'::text[]) ELSE due END;
END $$;

-- A dataset has one upkeep job at a time. After one it rests for as long as that took, and after a failure for a minute.
CREATE OR REPLACE FUNCTION knn._is_upkeep_resting(dataset_id uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM knn._jobs WHERE dataset = dataset_id AND kind = 'upkeep'
            AND (finished_at + CASE status WHEN 'done' THEN least(spent, '1 min') ELSE '1 min' END < clock_timestamp()) IS NOT TRUE);
END $$;

-- Only the latest is kept. The rule on who may queue a job is checked here, since this runs as the schema's owner.
CREATE OR REPLACE FUNCTION knn._add_upkeep_job(dataset_id uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM knn._job_datasets WHERE uuid = dataset_id AND pg_has_role(knn._session_role(), owner, 'USAGE'))
       AND pg_try_advisory_xact_lock(hashtextextended('pgknn upkeep ' || dataset_id, 0)) THEN
        DELETE FROM knn._jobs WHERE dataset = dataset_id AND kind = 'upkeep' AND finished_at IS NOT NULL;
        INSERT INTO knn._jobs (dataset, kind, request) SELECT dataset_id, 'upkeep', '{}'
        WHERE NOT EXISTS (SELECT FROM knn._jobs WHERE dataset = dataset_id AND kind = 'upkeep');
    END IF;
END $$;

-- For a change to the catalog. A live worker would notice by itself, so this serves to start the embedded one, which a
-- dataset of a few thousand rows does not need: that is encoded at once.
CREATE OR REPLACE FUNCTION knn._queue_upkeep_if_needed(dataset text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ds knn._datasets := (SELECT d FROM knn._datasets d WHERE name = dataset);
BEGIN
    PERFORM knn._encode_now(dataset, only_small => true) WHERE NOT ds.description ? 'learned_metric' AND knn._gains_by_encoding(ds)
        AND NOT ds.description @? '$.options.text';
    IF (knn._current_fit(ds.uuid)).rows >= 5000 AND NOT (SELECT secured FROM knn._job_datasets WHERE uuid = ds.uuid)
       AND array_remove(knn._due_upkeep(ds), 'learn') <> '{}' THEN  -- the caller sees to that
        PERFORM knn._add_upkeep_job(ds.uuid);
    END IF;
END $$;

-- A worker's round of the datasets that it may serve.
CREATE OR REPLACE FUNCTION knn._queue_due_upkeep() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '20ms' AS $$
DECLARE
    ds knn._datasets;
BEGIN
    PERFORM knn._drop_retired_encodings();
    FOR ds IN SELECT d.* FROM knn._datasets d JOIN knn._job_datasets j USING (uuid) WHERE NOT j.secured LOOP
        BEGIN
            IF NOT knn._is_upkeep_resting(ds.uuid) AND knn._due_upkeep(ds) <> '{}'
               AND knn._may_serve(current_user, knn._owner_of(ds.relation)) THEN
                PERFORM knn._add_upkeep_job(ds.uuid);
            END IF;
        EXCEPTION WHEN lock_not_available OR foreign_key_violation THEN
            NULL;  -- it is being changed or dropped
        WHEN OTHERS THEN
            RAISE WARNING 'Dataset "%" gets no upkeep: %', ds.name, SQLERRM;
        END;
    END LOOP;
END $$;
