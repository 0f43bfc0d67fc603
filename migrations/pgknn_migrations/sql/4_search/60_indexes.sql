-- HNSW indexes: what was built, what it measured, and which one a search may use.

-- The name of the index, in its table's schema, and of the functions in knn_data that make its key.
CREATE OR REPLACE FUNCTION knn._index_name(id bigint) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '_knn_hnsw_' || id::text;

-- Equal for spaces that give the same distances. Indexes store it, so a change to the SQL of any axis makes them stale.
CREATE OR REPLACE FUNCTION knn._signature(space knn._space) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN hash_array_extended(space.factors, hash_array_extended(
    CASE space.metric WHEN 'cosine' THEN space.centers ELSE '{}' END || space.p, hash_array_extended(
        space.numbers || space.vectors || space.categories || space.dims::text[] || space.metric, 0)));

-- {column: labels} for the features that are enums, to notice a label renamed later.
CREATE OR REPLACE FUNCTION knn._enum_features(space knn._space) RETURNS jsonb
LANGUAGE sql STABLE
RETURN (SELECT jsonb_object_agg(col ->> 'stored', knn._enum_labels(space.relation::regclass, col ->> 'stored'))
        FROM unnest(space.features) AS col WHERE col ->> 'base_type' = 'enum');

-- Why an index no longer fits the rows or this space, or null if it does.
CREATE OR REPLACE FUNCTION knn._why_stale(index knn._indexes, space knn._space) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF index.signature <> knn._signature(space) THEN
        RETURN 'The settings or scaling have changed since it was built.';
    ELSIF EXISTS (SELECT FROM knn._drift WHERE _drift.index = _why_stale.index.id AND state = 'stale') THEN
        RETURN 'Too many rows have been added, changed or deleted since its recall was measured.';
    ELSIF index.key_source IN ('column', 'bits') THEN
        RETURN NULL;
    ELSIF index.key_version <> knn._key_version() THEN
        RETURN 'An upgrade has changed how its keys are computed. Create it again.';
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

CREATE OR REPLACE FUNCTION knn._index_relation(relation regclass, id bigint) RETURNS regclass
LANGUAGE sql STABLE PARALLEL SAFE
RETURN knn._in_schema_of(relation, knn._index_name(id));

-- The hash of a row's id, by which rows are sampled. Declared immutable for a trial index's predicate, though an enum's
-- cast to text is not. The bodies are strings, so that they follow the id's collation.
CREATE OR REPLACE FUNCTION knn._sample_hash(id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
AS 'SELECT pg_catalog.hashint8extended(id, 0)';

CREATE OR REPLACE FUNCTION knn._sample_hash(id anyelement) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
AS 'SELECT pg_catalog.hashtextextended(id::text, 0)';

-- SQL for the rows in a trial index: those whose hash is above `held_out`. Null for any other index.
CREATE OR REPLACE FUNCTION knn._trial_predicate(space knn._space, index knn._indexes) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN format('knn._sample_hash(%I%s) > ', space.id ->> 'stored', CASE space.id ->> 'type' WHEN 'integer' THEN '::bigint' END)
       || index.held_out::text;

-- The index that searches in this space use, if any. algorithm = hnsw accepts one that is no faster than the scan.
CREATE OR REPLACE FUNCTION knn._ready_index(description jsonb, space knn._space) RETURNS knn._indexes
LANGUAGE plpgsql STABLE AS $$
DECLARE
    algorithm text := description #>> '{settings,algorithm}';
    uuid uuid := description ->> 'uuid';
    index knn._indexes;
BEGIN
    IF algorithm IN ('auto', 'hnsw') THEN
        FOR index IN SELECT * FROM knn._indexes WHERE dataset = uuid AND accurate LOOP
            IF (index.reason IS NULL OR algorithm = 'hnsw') AND knn._why_stale(index, space) IS NULL
               AND knn._index_relation(space.relation::regclass, index.id) IS NOT NULL THEN
                RETURN index;
            END IF;
        END LOOP;
    END IF;
    RETURN NULL;
END $$;

-- SQL for the index key of a stored row, and of the query in knn._index_scan. A trial's differs from that of the
-- index in use, if only by a function that changes nothing, so that the planner cannot take one for the other.
-- Naming knn._keys in the index makes a parallel restore load that table first.
CREATE OR REPLACE FUNCTION knn._index_key_sql(space knn._space, index knn._indexes, OUT stored text, OUT query text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    key text := CASE index.key_source
        WHEN 'column' THEN '%s'
        WHEN 'bits' THEN format($f$@vector@.binary_quantize(%%s)::bit(%s)$f$, index.width)
        ELSE format($f$knn_data.%s(%%s, 'knn._keys')::@vector@.%s(%s)$f$,
                    knn._index_name(index.id), index.type, index.width) END;
BEGIN
    IF index.held_out IS NOT NULL AND index.key_source IN ('column', 'bits') THEN
        key := format(CASE index.key_source WHEN 'bits' THEN 'substring(%s, 1, %2$s)::bit(%2$s)'
                                            ELSE $f$@vector@.subvector(%s, 1, %2$s)::@vector@.vector(%2$s)$f$ END,
                      key, index.width);
    END IF;
    stored := format(key, CASE index.key_source WHEN 'arrays' THEN knn._point_sql(space, space.unfilled)
                                                WHEN 'row' THEN space.relation || '.*' ELSE space.vectors[1] END);
    query := format(key, CASE WHEN index.key_source IN ('arrays', 'row') THEN '$1, $2, $3' ELSE '$2[1]' END);
END $$;
