-- Under a learned metric a search without encoded vectors has to work out every row's, so they are made at once where that is quick.

-- What store/encoding_design.py chooses for other metrics. Learned vectors are centred and scaled already, and g counts for nothing.
CREATE OR REPLACE FUNCTION knn._learned_design(description jsonb) RETURNS jsonb LANGUAGE sql STABLE
RETURN (SELECT jsonb_build_object('type', 'vector', 'width', size + extra, 'operator', '<->', 'lossy', false, 'scale', 1, 'is_copy', true,
                                  'centers', array_fill(0, ARRAY[size + extra]), 'max_component', 1e15,
                                  'factors', array_fill(1, ARRAY[size]) || array_fill(0, ARRAY[extra]))
        FROM knn._space_of(description), LATERAL (SELECT (learned -> 'dims')::int, (learned -> 'adjusts')::boolean::int) _ (size, extra));

-- Makes them, or brings them up to date, if that takes no more than some seconds. Otherwise upkeep does.
CREATE OR REPLACE FUNCTION knn._encode_learned_now(dataset text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._lock_dataset(dataset);
    rows bigint := (SELECT coalesce(total, fit.rows) FROM knn._current_fit(ds.uuid) fit);
    description jsonb;
BEGIN
    IF NOT ds.description ? 'learned_metric' OR row_security_active(ds.relation) OR knn._ddl_fingerprint(ds.relation) IS NULL
       OR rows >= 5000 AND rows * (SELECT sum(CASE knn._feature_block(col) WHEN 'vectors' THEN 30 ELSE 1 END)
                                   FROM knn._feature_columns(ds.description) col) > 1000000 THEN
        RETURN;
    END IF;
    IF knn._renew_encoding(dataset) THEN
        description := knn._describe(dataset, hold => true);
        PERFORM knn._serve_encoding(dataset, knn._create_encoding(
            description, jsonb_populate_record(NULL::knn._encodings, knn._learned_design(description) || '{"job": 0}')));
    END IF;
END $$;
