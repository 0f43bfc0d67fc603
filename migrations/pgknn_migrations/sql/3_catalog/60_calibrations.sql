-- The stored calibration: which settings it holds for, how it ages, and who may read and write it.

-- Equal for descriptions whose queries get the same scores. The pattern goes in as text, since the hash does not see a pair of empty lists.
CREATE OR REPLACE FUNCTION knn._calibration_key(description jsonb, k int DEFAULT NULL) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN jsonb_hash_extended(jsonb_build_array(
    (description -> 'settings') - '{k,algorithm,memory_limit}'::text[], coalesce(k, knn._k_or_default(description -> 'settings')),
    description -> 'features', description -> 'target', description -> 'task', description -> 'partition_by', description #> '{time,columns}',
    description #> '{learned_metric,id}') || coalesce(to_jsonb(knn._pattern(description)::text), '[]'), 0);

-- A count of changed rows that only grows. Null for a role that may not read every row.
CREATE OR REPLACE FUNCTION knn._changes_so_far(dataset_id uuid) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (knn._write_totals(dataset_id)).written;
END $$;

-- Whether a calibration of so many rows should be renewed after so many changes, and whether it is of no more use.
CREATE OR REPLACE FUNCTION knn._is_due_after(changes bigint, rows bigint) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN changes > rows * @renewal_share@;

CREATE OR REPLACE FUNCTION knn._is_expired_after(changes bigint, rows bigint) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN knn._is_due_after(changes, rows) AND (rows < @few_rows@ OR changes >= rows);

-- The stored calibration of this key, whether it is for complete queries or for partial ones.
CREATE OR REPLACE FUNCTION knn._calibration_with(dataset_id uuid, wanted bigint) RETURNS SETOF knn._calibrations LANGUAGE sql STABLE ROWS 1 AS $$
    SELECT * FROM knn._calibrations WHERE dataset = dataset_id AND key = wanted
    UNION ALL SELECT dataset, key, changes, rows, document FROM knn._partial_calibrations WHERE dataset = dataset_id AND key = wanted
    LIMIT 1
$$;

-- The stored document for a search with no filter, if it holds and the caller may read it.
CREATE OR REPLACE FUNCTION knn._stored_calibration(description jsonb, k int) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT document FROM knn._calibration_with((description ->> 'uuid')::uuid, knn._calibration_key(description, k))
            WHERE NOT knn._is_expired_after(knn._changes_so_far(dataset) - changes, rows));
END $$;

-- What a client is told beside the description. Null for a role that may not read every row.
CREATE OR REPLACE FUNCTION knn._calibration_state(description jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'dataset', d.uuid, 'key', wanted, 'changes', knn._changes_so_far(d.uuid),
            'may_store', pg_has_role(d.owner, 'USAGE') AND NOT pg_is_in_recovery() AND NOT current_setting('default_transaction_read_only')::boolean,
            'stored', (SELECT to_jsonb(c) FROM knn._calibration_with(d.uuid, wanted) c))
        FROM knn._job_datasets d, knn._calibration_key(description) AS wanted
        WHERE d.uuid = (description ->> 'uuid')::uuid AND NOT row_security_active(d.relation));
END $$;

-- The key of the dataset's own settings, as readers see them.
CREATE OR REPLACE FUNCTION knn._own_calibration_key(ds knn._datasets) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN knn._calibration_key(knn._current_description(ds.description, ds.relation));
END $$;

-- Does nothing if the settings have changed since it was measured, or a later one is there. The revision tells clients.
CREATE OR REPLACE FUNCTION knn._store_calibration(given knn._calibrations) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM knn._datasets d WHERE uuid = given.dataset AND knn._own_calibration_key(d) = given.key FOR NO KEY UPDATE;
    IF FOUND THEN
        INSERT INTO knn._calibrations AS was SELECT given.* ON CONFLICT (dataset)
        DO UPDATE SET (key, changes, rows, document) = (given.key, given.changes, given.rows, given.document)
        WHERE was.key <> given.key OR was.changes <= given.changes AND was <> given;
    END IF;
    IF FOUND THEN
        UPDATE knn._datasets SET revision = revision + 1 WHERE uuid = given.dataset;
        UPDATE knn._fast_paths SET revision = revision + (1::bigint << 32)  -- a stored plan holds as it did
        WHERE encoding IN (SELECT id FROM knn._encodings WHERE dataset = given.dataset);
    END IF;
END $$;

-- For partial queries, given as a JSON list. Only the latest few hundred are kept. Clients look one up when they need it.
CREATE OR REPLACE FUNCTION knn._store_partial_calibrations(given jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO knn._partial_calibrations AS was SELECT * FROM jsonb_populate_recordset(NULL::knn._calibrations, given) ORDER BY key
    ON CONFLICT (dataset, key) DO UPDATE SET (changes, rows, document, stored_at) = (excluded.changes, excluded.rows, excluded.document, excluded.stored_at)
    WHERE was.changes <= excluded.changes;
    DELETE FROM knn._partial_calibrations WHERE (dataset, key) IN (
        SELECT dataset, key FROM knn._partial_calibrations WHERE dataset = (given -> 0 ->> 'dataset')::uuid ORDER BY stored_at DESC OFFSET 256);
$$;
