-- Encoding a dataset in the call that creates or changes it, for those who have no worker and for the searches that follow at once.

-- Makes the encoded vectors, or brings them up to date, if that takes no more than some seconds. Otherwise upkeep does.
-- `only_small` leaves it all but the datasets that start no embedded worker, which take a fraction of a second. Under a learned metric
-- that does not count, since a search without encoded vectors has to work out every row's.
CREATE OR REPLACE FUNCTION knn._encode_now(dataset text, only_small boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._lock_dataset(dataset);
    rows bigint := (knn._current_fit(ds.uuid)).total;
    is_learned boolean := ds.description ? 'learned_metric';
    description jsonb;
    design knn._encodings;
    work bigint;
BEGIN
    IF NOT knn._gains_by_encoding(ds) OR row_security_active(ds.relation) OR knn._ddl_fingerprint(ds.relation) IS NULL
       OR knn._awaits_metric(ds.description) OR ds.description @? '$.options.text' AND NOT is_learned THEN
        RETURN;
    END IF;
    work := rows * (SELECT sum(CASE WHEN knn._feature_block(col) <> 'vectors' THEN 1 WHEN is_learned THEN 30 ELSE knn._feature_width(col) END)
                    FROM knn._feature_columns(ds.description) col);
    IF (CASE WHEN is_learned THEN rows >= 5000 AND work > 1000000 WHEN only_small THEN rows >= 5000 OR work > 400000
             ELSE rows > 100000 OR work > 3000000 END) THEN
        RETURN;
    ELSIF knn._renew_encoding(dataset) THEN
        description := knn._describe(dataset, hold => true);
        design := knn._design_encoding(description);
        design.job := 0;
        PERFORM knn._serve_encoding(dataset, knn._create_encoding(description, design));
        PERFORM knn._queue_index_if_needed(dataset) WHERE description ? 'partition_by';  -- only now is it known whether any is large
    END IF;
END $$;
