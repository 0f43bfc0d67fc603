-- The part that has a dataset to itself, as an index build must. A lock would tie up one of a pooler's connections.
CREATE UNLOGGED TABLE knn._job_mutexes (
    dataset uuid PRIMARY KEY REFERENCES knn._datasets (uuid) ON DELETE CASCADE,
    lease uuid NOT NULL,
    lease_until timestamptz NOT NULL
);

ALTER TABLE knn._frozen RENAME TO _job_data;

-- Release 0.1 did not mark the weights that knn.apply stored as learned.
UPDATE knn._datasets d SET description = jsonb_set(description, '{options,learned}', 'true')
WHERE jsonb_typeof(d.description #> '{settings,feature_weights}') = 'object' AND EXISTS (
    SELECT FROM knn._jobs j
    WHERE j.dataset = d.uuid AND (j.result -> 'learned')::jsonb = d.description #> '{settings,feature_weights}');

DROP FUNCTION IF EXISTS knn._take_part, knn._finish_part, knn._plan_parts, knn._conclude_job, knn._done_parts,
    knn._close_part, knn._freeze, knn._thaw, knn._lease_end, knn._dismiss_deputies, knn._outranks, knn._secured_refusal,
    knn._words, knn._hold_job, knn._reclaim_parts;
