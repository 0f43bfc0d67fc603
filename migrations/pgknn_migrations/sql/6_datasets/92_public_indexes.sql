-- Creating, dropping and listing HNSW indexes.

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

CREATE OR REPLACE FUNCTION knn.drop_index(dataset text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owned knn._datasets := knn._lock_dataset(dataset);
    revised knn._datasets := owned;
BEGIN
    PERFORM knn._drop_indexes(dataset);
    PERFORM knn.cancel(j.id) FROM knn._jobs j WHERE j.dataset = owned.uuid AND kind = 'index' AND status IN ('queued', 'running');
    DELETE FROM knn._indexes i WHERE i.dataset = owned.uuid;
    revised.description := jsonb_set(jsonb_set(owned.description, '{options,index}', 'false'), '{options,pending,index}', 'false');
    IF owned.description #>> '{settings,algorithm}' = 'hnsw' THEN
        revised.description := jsonb_set(revised.description, '{settings,algorithm}', '"auto"') #- '{options,pending,settings,algorithm}';
    END IF;
    PERFORM knn._update_catalog(owned, revised), knn._encode_now(dataset, only_small => true);
END $$;
COMMENT ON FUNCTION knn.drop_index IS
    'Drops a dataset''s index, unless it is the application''s own, and cancels its index jobs. None is queued again until you ask for one, so algorithm hnsw becomes auto.';

CREATE OR REPLACE VIEW knn.indexes WITH (security_invoker) AS
SELECT d.name AS dataset, state.status, state.status = 'ready' AS ready, i.recall, i.target_recall AS target, i.ef_search, i.changed,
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
    SELECT id FROM knn._indexes each WHERE dataset = d.uuid AND held_out IS NULL
    ORDER BY (accurate AND knn._index_relation(d.relation, each) IS NOT NULL) IS TRUE DESC, id DESC LIMIT 1)
LEFT JOIN LATERAL (SELECT id, status FROM knn._jobs
                   WHERE dataset = d.uuid AND kind = 'index' AND status IN ('queued', 'running')
                   ORDER BY id LIMIT 1) pending ON true,
knn._index_relation(d.relation, i) AS built (relation),
LATERAL (SELECT CASE WHEN i.rows IS NOT NULL THEN coalesce(
             knn._why_stale(i, knn._space_of(knn._describe(d.name))),
             CASE WHEN i.accurate AND knn._is_behind(i, d.relation)
                  THEN 'A worker has yet to catch up with a large write, a change to the table or a restore.' END) END AS reason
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
