-- HNSW indexes: what was built, what it measured, and which one a search may use.

CREATE TABLE knn._indexes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    dataset uuid NOT NULL REFERENCES knn._datasets (uuid) ON DELETE CASCADE,
    signature bigint NOT NULL,         -- of the space that it was built for
    plain jsonb,                       -- knn._plain of the description that it was built for
    job bigint NOT NULL,
    target float8 NOT NULL,
    declared_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    size bigint NOT NULL CHECK (size > 0),  -- the dataset's rows at that time
    -- The key: the vector column, its bits, or a function of the features (given as arrays, or as the whole row).
    form text NOT NULL CHECK (form IN ('column', 'bits', 'arrays', 'row')),
    type text NOT NULL CHECK (type IN ('vector', 'halfvec', 'bit')),
    width int NOT NULL,
    operator text NOT NULL CHECK (operator IN ('<->', '<+>', '<=>', '<~>')),
    lossy boolean NOT NULL,            -- the key's distance only resembles the true one
    known jsonb NOT NULL,              -- for each category column, the codes that have an axis; null if it is hashed
    enums jsonb,                       -- for each feature that is an enum, its values
    held_out int,                      -- set for a trial index, which lacks the rows whose knn._draw is at most this
    -- Null until it has been measured.
    rows bigint,
    k int,
    queries int,
    ef_search int,
    recall float8,
    changed float8,
    speed_up float8,
    accurate boolean,
    reason text                        -- why it is not used
);
-- The measured index, and while a job runs, its successor and that one's trial.
CREATE UNIQUE INDEX ON knn._indexes (dataset, (held_out IS NULL), (rows IS NULL));

ALTER TABLE knn._indexes ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON knn._indexes FOR SELECT USING (EXISTS (
    SELECT FROM knn._job_datasets d
    WHERE d.uuid = dataset AND has_table_privilege(d.relation, 'SELECT') AND NOT row_security_active(d.relation)));
CREATE POLICY owners ON knn._indexes USING (EXISTS (
    SELECT FROM knn._job_datasets d WHERE d.uuid = dataset AND pg_has_role(d.owner, 'USAGE')));
-- Nobody chooses an id, since it names what the next job drops.
GRANT SELECT, DELETE,
      INSERT (dataset, signature, plain, job, target, size, form, type, width, operator, lossy, known, enums, held_out),
      UPDATE (signature, rows, k, queries, ef_search, recall, changed, speed_up, accurate, reason)
ON knn._indexes TO PUBLIC;

-- Indexes that lack rows, since a role that may not compute their key wrote some. Writers add to this and update
-- nothing, so that none waits for another.
CREATE TABLE knn._incomplete (index bigint NOT NULL REFERENCES knn._indexes ON DELETE CASCADE);
ALTER TABLE knn._incomplete ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON knn._incomplete FOR SELECT USING (true);
CREATE POLICY owners ON knn._incomplete FOR INSERT WITH CHECK (EXISTS (
    SELECT FROM knn._indexes i JOIN knn._datasets d ON d.uuid = i.dataset WHERE i.id = index));
GRANT SELECT, INSERT ON knn._incomplete TO PUBLIC;

-- How far the rows have moved from those that an index was measured on. See knn._wear_indexes. There is no foreign
-- key to the index, which would fail a write whenever a job dropped one meanwhile.
CREATE TABLE knn._wear (
    dataset uuid NOT NULL REFERENCES knn._datasets (uuid) ON DELETE CASCADE,
    index bigint NOT NULL,
    amount bigint NOT NULL,
    state text CHECK (state IN ('due', 'stale'))  -- what the amounts so far came to
);
CREATE INDEX ON knn._wear (index, state);
ALTER TABLE knn._wear ENABLE ROW LEVEL SECURITY;
CREATE POLICY readers ON knn._wear FOR SELECT USING (true);
CREATE POLICY owners_add ON knn._wear FOR INSERT WITH CHECK (
    EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset)
    AND EXISTS (SELECT FROM knn._indexes i WHERE i.id = index AND i.dataset = _wear.dataset));
CREATE POLICY owners_drop ON knn._wear FOR DELETE USING (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
GRANT SELECT, INSERT, DELETE ON knn._wear TO PUBLIC;

-- The name of the index in knn_data, and of the functions that make its key.
CREATE FUNCTION knn._index_name(id bigint) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '_knn_hnsw_' || id::text;

-- Equal for spaces that give the same distances.
CREATE FUNCTION knn._signature(space knn._space) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hash_array_extended(space.factors, hash_array_extended(
    CASE space.metric WHEN 'cosine' THEN space.centers ELSE '{}' END || space.p, hash_array_extended(
        space.numbers || space.vectors || space.categories || space.dims::text[] || space.metric, 0)));

CREATE FUNCTION knn._enum_features(space knn._space) RETURNS jsonb
LANGUAGE sql STABLE
RETURN (SELECT jsonb_object_agg(col ->> 'stored', knn._enum_labels(space.relation::regclass, col ->> 'stored'))
        FROM unnest(space.features) AS col WHERE col ->> 'base_type' = 'enum');

-- Why an index no longer stands for the rows in this space, or null if it does.
CREATE FUNCTION knn._why_stale(index knn._indexes, space knn._space) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF index.signature <> knn._signature(space) THEN
        RETURN 'The settings or scaling have changed since it was built.';
    ELSIF EXISTS (SELECT FROM knn._wear w WHERE w.index = _why_stale.index.id AND state = 'stale') THEN
        RETURN 'Too many rows have been added, changed or deleted since its recall was measured.';
    ELSIF index.form IN ('column', 'bits') THEN
        RETURN NULL;
    ELSIF EXISTS (SELECT FROM knn._incomplete i WHERE i.index = _why_stale.index.id) THEN
        RETURN 'It lacks rows written by a role that may not read every row, and so may not compute its key. '
               'Grant that role SELECT, or have it write through a SECURITY DEFINER function, and create the index again.';
    ELSIF index.enums IS NOT NULL THEN
        RETURN (SELECT format('A value of column "%s" was renamed since it was built. Create it again.', key)
                FROM jsonb_each(index.enums)
                WHERE knn._renamed_labels(space.relation::regclass, key, knn._names(value)) IS NOT NULL LIMIT 1);
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION knn._index_relation(id bigint) RETURNS regclass
LANGUAGE sql STABLE PARALLEL SAFE
RETURN to_regclass('knn_data.' || knn._index_name(id));

-- SQL for a number that a row keeps, and that has nothing to do with its values.
CREATE FUNCTION knn._draw(space knn._space) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN format('hash_array(ARRAY[%I])', space.id ->> 'stored');

-- The index that searches in this space use, if any. algorithm = hnsw accepts one that is no faster than the scan.
CREATE FUNCTION knn._ready_index(description jsonb, space knn._space) RETURNS knn._indexes
LANGUAGE plpgsql STABLE AS $$
DECLARE
    algorithm text := description #>> '{settings,algorithm}';
    uuid uuid := description ->> 'uuid';
    index knn._indexes;
BEGIN
    IF description ? 'trial' THEN  -- the index job, measuring
        RETURN jsonb_populate_record(NULL::knn._indexes, description -> 'trial');
    ELSIF algorithm IN ('auto', 'hnsw') THEN
        FOR index IN SELECT * FROM knn._indexes WHERE dataset = uuid AND accurate LOOP
            IF (index.reason IS NULL OR algorithm = 'hnsw') AND knn._why_stale(index, space) IS NULL
               AND knn._index_relation(index.id) IS NOT NULL THEN
                RETURN index;
            END IF;
        END LOOP;
    END IF;
    RETURN NULL;
END $$;

-- SQL for the index key of a stored row, and of the query in knn._walk. A trial's differs from that of the index in
-- use, if only by a function that changes nothing, so that the planner cannot take one for the other.
-- Naming knn._keys in the index makes a parallel restore load that table first.
CREATE FUNCTION knn._index_keys(space knn._space, index knn._indexes, OUT stored text, OUT query text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    key text := CASE index.form
        WHEN 'column' THEN '%s'
        WHEN 'bits' THEN format($f$@vector@.binary_quantize(%%s)::bit(%s)$f$, index.width)
        ELSE format($f$knn_data.%s(%%s, 'knn._keys')::@vector@.%s(%s)$f$,
                    knn._index_name(index.id), index.type, index.width) END;
BEGIN
    IF index.held_out IS NOT NULL AND index.form IN ('column', 'bits') THEN
        key := format(CASE index.form WHEN 'bits' THEN 'substring(%s, 1, %2$s)::bit(%2$s)'
                                      ELSE $f$@vector@.subvector(%s, 1, %2$s)::@vector@.vector(%2$s)$f$ END, key, index.width);
    END IF;
    stored := format(key, CASE index.form WHEN 'arrays' THEN knn._row_point(space, space.unfilled)
                                          WHEN 'row' THEN quote_ident(space.dataset) || '.*' ELSE space.vectors[1] END);
    query := format(key, CASE WHEN index.form IN ('arrays', 'row') THEN '$1, $2, $3' ELSE '$2[1]' END);
END $$;
