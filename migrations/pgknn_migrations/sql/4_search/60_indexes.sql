-- HNSW indexes: what was built, what it measured, and which one a search may use.
--
-- pgknn builds an index on an encoded table. One that is on the dataset's vector column was adopted from the application,
-- or built by release 0.1.

CREATE OR REPLACE FUNCTION knn._index_name(id bigint) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '_knn_hnsw_' || id::text;

-- The index itself, or null if there is none. `relation` is the dataset's table.
CREATE OR REPLACE FUNCTION knn._index_relation(relation regclass, index knn._indexes) RETURNS regclass LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF index.encoding IS NOT NULL THEN
        RETURN to_regclass('knn_data.' || knn._index_name(index.id));
    ELSIF index.adopted IS NULL THEN
        RETURN knn._in_schema_of(relation, knn._index_name(index.id));
    END IF;
    RETURN (SELECT indexrelid FROM pg_catalog.pg_index WHERE indexrelid = index.adopted AND indrelid = relation AND indisvalid);
END $$;

-- Why an index no longer fits the rows or this space, or null if it does.
CREATE OR REPLACE FUNCTION knn._why_stale(index knn._indexes, space knn._space) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF index.signature <> knn._signature(space) THEN
        RETURN 'The settings or scaling have changed since it was built.';
    ELSIF knn._has_drifted(index) THEN
        RETURN 'Too many rows have been added, changed or deleted since its recall was measured.';
    ELSIF index.accurate AND index.encoding IS NOT NULL
          AND index.encoding IS DISTINCT FROM (knn._current_encoding(index.dataset, space)).id THEN
        RETURN coalesce('A value of column "' || knn._renamed_enum((SELECT (encoding).enums FROM knn._readable_encodings WHERE id = index.encoding),
                                                                   space.relation::regclass) || '" was renamed since it was built.',
                        'An upgrade or a change to the table has outdated the vectors that it was built on.');
    END IF;
    RETURN NULL;
END $$;

-- Whether its vectors lack more writes than a search can make up for.
CREATE OR REPLACE FUNCTION knn._is_behind(index knn._indexes, relation regclass) RETURNS boolean LANGUAGE sql STABLE
RETURN index.encoding IS NOT NULL AND (SELECT knn._tail(encoding, relation) FROM knn._readable_encodings WHERE id = index.encoding) IS NULL;

-- Drift is how far writes have moved a dataset's rows from those that its index's recall was measured on. An added row counts once
-- and a removed one twice; a changed row is both. At half of the index's rows a rebuild is due, and at all of them it is stale.
CREATE OR REPLACE FUNCTION knn._total_drift(dataset_id uuid) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    totals knn._write_counts := knn._write_totals(dataset_id);
BEGIN
    RETURN totals.added + 2 * totals.removed;
END $$;

CREATE OR REPLACE FUNCTION knn._has_drifted(index knn._indexes) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN index.held_out IS NULL AND knn._total_drift(index.dataset) - index.drift_mark >= index.size;
END $$;

-- The hash of a row's id, by which rows are sampled. Declared immutable for a trial index's predicate, though an enum's
-- cast to text is not. The bodies are strings, so that they follow the id's collation.
CREATE OR REPLACE FUNCTION knn._sample_hash(id bigint) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
AS 'SELECT pg_catalog.hashint8extended(id, 0)';

CREATE OR REPLACE FUNCTION knn._sample_hash(id anyelement) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
AS 'SELECT pg_catalog.hashtextextended(id::text, 0)';

-- SQL for the rows of a trial: those whose id has a hash above `held_out`. Just `true` for any other index.
CREATE OR REPLACE FUNCTION knn._trial_predicate(space knn._space, index knn._indexes, id_sql text) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN coalesce(format('knn._sample_hash(%s%s) > ', id_sql, CASE space.id ->> 'type' WHEN 'integer' THEN '::bigint' END)
                || index.held_out::text, 'true');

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
               AND knn._index_relation(space.relation::regclass, index) IS NOT NULL THEN
                RETURN index;
            END IF;
        END LOOP;
    END IF;
    RETURN NULL;
END $$;

-- SQL for a vector as an index of this type takes it.
CREATE OR REPLACE FUNCTION knn._index_key_sql(index knn._indexes, vector text) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN format(CASE index.type WHEN 'bit' THEN $f$@vector@.binary_quantize(%s)::bit(%s)$f$
                              WHEN 'halfvec' THEN $f$%s::@vector@.halfvec(%s)$f$ ELSE '%s' END, vector, index.width);

-- An HNSW index that the application has on that vector, for that operator: on the column or its cast to halfvec, and
-- on all rows that have one. Null if there is none, and on a table of pgknn's own.
CREATE OR REPLACE FUNCTION knn._adoptable_index(description jsonb, space knn._space, OUT index oid, OUT type text, OUT operator text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT indexrelid, typname, oprname
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = c.relam
    JOIN pg_opclass class ON class.oid = indclass[0] JOIN pg_type t ON t.oid = opcintype
    JOIN pg_amop ON amopfamily = opcfamily JOIN pg_operator o ON o.oid = amopopr,
        quote_ident(space.features[1] ->> 'stored') AS stored
    WHERE description -> 'owns_table' = 'false' AND indrelid = space.relation::regclass AND indisvalid AND relkind = 'i'
        AND amname = 'hnsw' AND typname IN ('vector', 'halfvec') AND oprname = knn._own_operator(space)
        AND pg_get_indexdef(indexrelid, 1, true) IN (stored, format($f$(%s::@vector@.halfvec(%s))$f$, stored, space.dims[1]))
        AND (indpred IS NULL OR pg_get_expr(indpred, indrelid, true) = stored || ' IS NOT NULL')
    ORDER BY typname DESC, indexrelid DESC LIMIT 1
$$;
