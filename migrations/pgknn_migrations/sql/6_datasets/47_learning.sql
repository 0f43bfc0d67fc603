-- SQL cannot learn a metric, so it queues a job that does. Until that is done, searches are euclidean.

-- Queues it, unless one is waiting. The job leaves alone any metric but the one that the dataset has now.
CREATE OR REPLACE FUNCTION knn._queue_learning(dataset text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    ds knn._datasets := knn._lock_dataset(dataset);
    wanted jsonb := jsonb_build_object('replaces', ds.description #> '{learned_metric,id}');
BEGIN
    RETURN coalesce((SELECT min(id) FROM knn._jobs j WHERE j.dataset = ds.uuid AND kind = 'learn' AND status = 'queued' AND request @> wanted),
                    knn._queue(dataset, 'learn', wanted || jsonb_build_object('revision', ds.revision)));
END $$;

-- For the public functions, once a call has named something that the metric is learned from.
CREATE OR REPLACE FUNCTION knn._request_learning(description jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    dataset text := description ->> 'name';
    ds knn._datasets := knn._require_owner(dataset);
    job bigint;
BEGIN
    IF ds.description #>> '{settings,metric}' = 'learned' AND knn._awaits_embeddings(ds) THEN  -- upkeep queues it after them
        PERFORM knn._check_learnable(knn._without_texts(description));
    ELSIF ds.description #>> '{settings,metric}' = 'learned' THEN
        job := knn._queue_learning(dataset);
        PERFORM knn._check_learnable(description);
        RAISE NOTICE 'Job % learns the metric of dataset "%". Until a worker has run it, searches %.', job, dataset,
            CASE WHEN description ? 'learned_metric' THEN 'use the earlier one' ELSE 'are euclidean' END;
    END IF;
END $$;

-- The test of the upkeep step, for a dataset that has lost its metric, as when a column was retyped. A job that failed or was
-- cancelled is not repeated until the dataset has changed.
CREATE OR REPLACE FUNCTION knn._is_learning_due(ds knn._datasets) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN knn._awaits_metric(ds.description) AND NOT EXISTS (
        SELECT FROM knn._jobs WHERE dataset = ds.uuid AND kind = 'learn' AND (finished_at IS NULL OR request -> 'revision' = to_jsonb(ds.revision)));
END $$;
