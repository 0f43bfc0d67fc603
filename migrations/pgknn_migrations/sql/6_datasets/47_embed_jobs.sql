-- Queueing the job that embeds a dataset's texts, and telling when one is due.

-- Jobs that queue themselves would soon fill knn.jobs. Those that are kept may still have a client waiting for them.
CREATE OR REPLACE FUNCTION knn._delete_old_embed_jobs(dataset_id uuid) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM knn._jobs WHERE id IN (
        SELECT j.id FROM knn._jobs j JOIN knn._job_datasets d ON d.uuid = j.dataset
        WHERE d.uuid = dataset_id AND pg_has_role(knn._session_role(), d.owner, 'USAGE') AND kind = 'embed' AND finished_at < now() - interval '1 min'
        ORDER BY j.id DESC OFFSET 10);
$$;

-- The id of an embed job that waits, which is queued if there is none.
CREATE OR REPLACE FUNCTION knn._queue_embedding(dataset text, may_be_running boolean) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    ds knn._datasets := knn._embedded_dataset(dataset);
BEGIN
    PERFORM knn._delete_old_embed_jobs(ds.uuid);
    RETURN coalesce((SELECT max(id) FROM knn._jobs j WHERE j.dataset = ds.uuid AND kind = 'embed'
                         AND (status = 'queued' OR may_be_running AND status = 'running')), knn._queue(dataset, 'embed', '{}'));
END $$;

CREATE OR REPLACE FUNCTION knn.embed(dataset text) RETURNS bigint LANGUAGE sql
RETURN knn._queue_embedding(dataset, may_be_running => false);
COMMENT ON FUNCTION knn.embed IS
'Queues a job that embeds the texts that are not embedded yet, and returns its id. Workers queue one by themselves after a write.';

-- For a dataset that has just entered the catalog. Its fit knows nothing of the embeddings that it may have inherited.
CREATE OR REPLACE FUNCTION knn._start_embedding(ds knn._datasets) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF ds.description -> 'options' ? 'text' THEN
        INSERT INTO knn._log (dataset, is_edit, ids, changed) VALUES (ds.uuid, false, '{}', 1);
        RAISE NOTICE 'Job % embeds the text of dataset "%". Until a worker has run it, the rows cannot be measured.', knn.embed(ds.name), ds.name;
    END IF;
END $$;

-- Whether the text features have never been embedded in full, so that nothing should be learned or built from the rows yet.
CREATE OR REPLACE FUNCTION knn._awaits_embeddings(ds knn._datasets) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    texts text[] := knn._text_features(ds.description);
BEGIN
    IF texts = '{}' THEN
        RETURN false;
    END IF;
    RETURN NOT EXISTS (SELECT FROM knn._embedded WHERE dataset = ds.uuid AND features = texts);
END $$;

-- The test of the upkeep step. A job that has failed or was cancelled is tried again after a minute.
CREATE OR REPLACE FUNCTION knn._is_embedding_due(ds knn._datasets) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT ds.description -> 'options' ? 'text' THEN
        RETURN false;
    END IF;
    RETURN knn._ids_to_survey(ds) IS DISTINCT FROM '{}'
        AND coalesce(knn._current_description(ds.description, ds.relation) -> 'problems', '{}') = '{}'
        AND NOT EXISTS (SELECT FROM knn._jobs WHERE dataset = ds.uuid AND kind = 'embed' AND status <> 'done'
                            AND (finished_at < clock_timestamp() - interval '1 min') IS NOT TRUE);
END $$;
