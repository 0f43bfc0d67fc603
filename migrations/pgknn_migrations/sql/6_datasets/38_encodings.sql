-- Making an encoding's table, folding writes into it, putting it in service and dropping it. Jobs do all that, as the owner.

-- Below these sizes a scan takes a few milliseconds.
CREATE OR REPLACE FUNCTION knn._is_worth_indexing(rows bigint, axes int) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN rows >= 25000 OR rows >= 5000 AND rows * axes >= 2000000;

-- Whether exact searches would gain by a copy. Without partitions that takes a metric of pgvector's. It can scan a lone vector
-- in place, so that is copied only while planning would be much of a search. A learned metric gains at any size.
CREATE OR REPLACE FUNCTION knn._gains_by_encoding(ds knn._datasets) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    rows bigint := (knn._current_fit(ds.uuid)).total;
BEGIN
    IF ((rows >= 400 OR ds.description ? 'learned_metric')
        AND ds.description -> 'features' <> '[]' AND has_schema_privilege(knn._owner_of(ds.relation), 'knn_data', 'CREATE')) IS NOT TRUE THEN
        RETURN false;
    END IF;
    RETURN ds.description ?| '{partition_by,learned_metric}'
        OR ds.description #> '{options,index}' IS DISTINCT FROM 'false'
           AND ds.description #>> '{settings,metric}' IN ('euclidean', 'manhattan', 'cosine')
           AND (SELECT axes <= 2000 AND NOT (is_lone_vector AND knn._is_worth_indexing(rows, axes))
                FROM (SELECT sum(knn._feature_width(col))::int, count(*) = 1 AND every(col ->> 'kind' = 'vector')
                      FROM knn._feature_columns(ds.description) AS col) AS features (axes, is_lone_vector));
END $$;

-- Whether the encoding in service has a use, and a table that the dataset's owner can write.
CREATE OR REPLACE FUNCTION knn._keeps_encoding(ds knn._datasets, encoding knn._encodings) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (EXISTS (SELECT FROM knn._indexes i WHERE i.dataset = ds.uuid AND knn._index_relation(ds.relation, i) IS NOT NULL
                        AND i.encoding IS NOT DISTINCT FROM CASE WHEN ($2).is_copy THEN ($2).id END)
            OR encoding.is_copy AND knn._gains_by_encoding(ds))
        AND (NOT encoding.is_copy OR knn._owner_of(to_regclass(knn._encoded_table(encoding.id))) = knn._owner_of(ds.relation)) IS TRUE
        AND has_schema_privilege(knn._owner_of(ds.relation), 'knn_data', 'CREATE');
END $$;

-- The test of the upkeep step. While a trigger is disabled, no copy could stay right.
CREATE OR REPLACE FUNCTION knn._is_encoding_due(ds knn._datasets) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    current knn._encodings := (SELECT e FROM knn._encodings e WHERE dataset = ds.uuid AND in_service);
BEGIN
    RETURN CASE WHEN current.id IS NULL THEN knn._gains_by_encoding(ds)
                ELSE knn._tail(current, ds.relation) IS DISTINCT FROM '{}' OR NOT knn._keeps_encoding(ds, current)
                     OR knn._renamed_enum(current.enums, ds.relation) IS NOT NULL
                     OR NOT EXISTS (SELECT FROM knn._fast_paths p JOIN knn._readable r USING (revision)
                                    WHERE p.encoding = current.id AND r.uuid = ds.uuid) END
        AND knn._ddl_fingerprint(ds.relation) IS NOT NULL;
END $$;

-- Drops the tables and functions of encodings that are gone, or whose dataset's table is. As the schema's owner, since they
-- may be a former owner's. What an open transaction still reads is left for a later call, and its policy shows no row.
CREATE OR REPLACE FUNCTION knn._drop_retired_encodings() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '20ms' SET client_min_messages = warning AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP %s IF EXISTS knn_data.%I', kind, name) FROM (
            SELECT 'TABLE', relname FROM pg_class WHERE relname ~ '^_knn_encoded_[0-9a-f]{32}$' AND relnamespace = 'knn_data'::regnamespace
            UNION ALL
            SELECT 'FUNCTION', proname FROM pg_proc WHERE proname ~ '^_knn_search_[0-9a-f]{32}$' AND pronamespace = 'knn_data'::regnamespace
        ) AS made (kind, name)
        WHERE NOT EXISTS (SELECT FROM knn._encodings e JOIN knn._job_datasets d ON d.uuid = e.dataset
                          WHERE replace(e.id::text, '-', '') = right(made.name, 32))
    LOOP
        BEGIN
            EXECUTE statement;
        EXCEPTION WHEN lock_not_available OR object_in_use OR dependent_objects_still_exist OR wrong_object_type OR ambiguous_function
                       OR internal_error THEN  -- the last if another session drops the function too
            NULL;
        END;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION knn._after_encodings_go() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM knn._drop_retired_encodings();
    RETURN NULL;
END $$;

-- SQL for the rows of an encoded table, from those in `source` that pass a test. The encoding is $1.
CREATE OR REPLACE FUNCTION knn._encoded_rows_sql(space knn._space, encoding knn._encodings, source text, test text) RETURNS text LANGUAGE sql STABLE
RETURN format('SELECT * FROM (SELECT knn._encode_point($1, ROW(%s, NULL)) AS vector, %s IS NOT NULL AS has_target, %s::text COLLATE "C" AS id, '
              '%s COLLATE "C" AS partition, %s AS learned FROM %s AS stored%s WHERE %s AND %s OFFSET 0) AS encoded, LATERAL %s AS nearest (cell, radius)',
              CASE space.metric WHEN 'learned' THEN '_knn_learned, ''{}'', ''{}''' ELSE knn._point_sql(space, space.numbers) END,
              coalesce(quote_ident(space.target ->> 'stored'), 'NULL'), knn._id_sql(space.id), knn._partition_key_sql(space.partition_column),
              CASE space.metric WHEN 'learned' THEN '_knn_learned' ELSE 'NULL::float8[]' END, source,
              CASE space.metric WHEN 'learned' THEN format(', LATERAL (SELECT %s OFFSET 0) AS _knn_row (_knn_learned)',
                                                           knn._learned_vector_sql(space, NULL, NULL)) END,
              space.measurable, test,
              CASE WHEN encoding.cell_centers IS NULL THEN '(SELECT NULL::int, NULL::float8)' ELSE knn._cell_sql(encoding, 'vector', '($1).cell_centers') END);

-- The centres of its cells, where an exact search could gain by some: about the square root of the rows, and few enough for
-- every search to read. Cosine distances obey no triangle inequality, and unclamped ones may overflow.
CREATE OR REPLACE FUNCTION knn._choose_cells(space knn._space, encoding knn._encodings) RETURNS @vector@.vector[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    cells int := least(sqrt(space.rows), 256, 4096 / encoding.width);
    sample @vector@.vector[];
BEGIN
    IF (space.rows >= 4000 AND cells >= 32 AND space.partition_column IS NULL AND encoding.scale > 0 AND encoding.operator <> '<=>'
        AND encoding.factors IS NOT NULL) IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    EXECUTE format('SELECT ARRAY(SELECT vector FROM (%s) AS sample)',
                   knn._encoded_rows_sql(space, encoding, knn._sampled_rows_sql(space, 12 * cells), 'true')) INTO sample USING encoding;
    RETURN knn._cell_centers(encoding, sample, cells);
END $$;

-- Counts the rows of an encoding's table, and finds its large partitions.
CREATE OR REPLACE FUNCTION knn._count_encoded_rows(encoding knn._encodings) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('UPDATE knn._encodings SET (rows, large_partitions) = (
                        SELECT coalesce(sum(size), 0), coalesce(array_agg(partition) FILTER (WHERE knn._is_worth_indexing(size, $2) AND partition IS NOT NULL), $3)
                        FROM (SELECT partition, count(*) AS size FROM %s GROUP BY 1) AS counted) WHERE id = $1', knn._encoded_table(encoding.id))
    USING encoding.id, encoding.width, '{}'::text[];
END $$;

-- Records an encoding of the `design` that is given, not yet in service, and fills its table in the order of the partitions or cells.
-- It clears away what an earlier attempt of the job, or a job that has ended, left unfinished.
CREATE OR REPLACE FUNCTION knn._create_encoding(description jsonb, design knn._encodings) RETURNS uuid
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    space knn._space := knn._space_of(description);
    relation regclass := (description ->> 'relation')::oid;
    dataset_id uuid := description ->> 'uuid';
    encoding knn._encodings;
    keys text;
BEGIN
    PERFORM knn._describe(space.dataset, hold => true);
    DELETE FROM knn._encodings e WHERE dataset = dataset_id AND NOT in_service
        AND NOT EXISTS (SELECT FROM knn._jobs j WHERE j.id = e.job AND j.id <> design.job AND finished_at IS NULL);
    INSERT INTO knn._encodings (dataset, job, signature, enums, is_copy, type, width, operator, lossy, scale, centers, factors,
                                max_component, codes, first_spare, spares, is_learned)
    VALUES (dataset_id, design.job, knn._encoding_signature(space, design.is_copy), knn._encoded_enums(space), design.is_copy, design.type,
            design.width, design.operator, design.lossy, design.scale, design.centers, design.factors, design.max_component,
            design.codes, design.first_spare, design.spares, space.metric = 'learned')
    RETURNING * INTO encoding;
    UPDATE knn._encodings SET mark = knn._log_mark(dataset_id) WHERE id = encoding.id;
    IF NOT encoding.is_copy THEN
        RETURN encoding.id;
    END IF;
    encoding.cell_centers := knn._choose_cells(space, encoding);
    UPDATE knn._encodings SET cell_centers = encoding.cell_centers WHERE id = encoding.id;
    keys := CASE WHEN space.partition_column IS NOT NULL THEN 'partition' WHEN encoding.cell_centers IS NOT NULL THEN 'cell, radius' END;
    EXECUTE format($f$CREATE TABLE %s (vector @vector@.vector(%s), has_target boolean, id text COLLATE "C", partition text COLLATE "C",
                                       learned float8[], cell int, radius float8) %s$f$,
                   knn._encoded_table(encoding.id), encoding.width, knn._storage_options(has_vectors => true));
    -- An index job's rows stay shuffled, since a graph that is built cell by cell needs a far wider search.
    EXECUTE format('INSERT INTO %s %s ORDER BY %s', knn._encoded_table(encoding.id), knn._encoded_rows_sql(space, encoding, space.relation, 'true'),
                   CASE WHEN keys IS NULL OR keys <> 'partition' AND EXISTS (SELECT FROM knn._jobs WHERE id = design.job AND kind = 'index')
                        THEN 'hashtext(id)' ELSE keys END) USING encoding;
    IF keys IS NOT NULL THEN
        EXECUTE format('CREATE INDEX ON %s (%s)', knn._encoded_table(encoding.id), keys);
    END IF;
    EXECUTE format('ALTER TABLE %1$s ADD PRIMARY KEY (id), ENABLE ROW LEVEL SECURITY;
                    CREATE POLICY readers ON %1$s FOR SELECT USING ((SELECT knn._may_read_encoding(%2$L)));
                    GRANT SELECT ON %1$s TO PUBLIC;
                    ALTER TABLE %1$s OWNER TO %3$s;
                    ANALYZE %1$s (id, partition, has_target, cell)', knn._encoded_table(encoding.id), encoding.id, knn._owner_of(relation));
    PERFORM knn._count_encoded_rows(encoding);
    RETURN encoding.id;
END $$;

-- Brings an encoding's table up to date, and says whether the log could tell what had changed. If it could not, every row
-- is compared, so that the index stays. A write that lands meanwhile comes after the new mark, whether it is folded in or not.
CREATE OR REPLACE FUNCTION knn._fold(space knn._space, encoding_id uuid) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off SET extra_float_digits = 1 AS $$
DECLARE
    encoding knn._encodings;
    new_mark text;
    ids text[];
    written bigint := 0;
BEGIN
    SELECT * INTO encoding FROM knn._encodings WHERE id = encoding_id FOR NO KEY UPDATE;
    IF encoding.signature IS DISTINCT FROM knn._encoding_signature(space, encoding.is_copy) THEN
        RETURN false;  -- it is gone, or is about to go
    END IF;
    new_mark := knn._log_mark(encoding.dataset);
    ids := knn._ids_written_since(encoding.dataset, encoding.mark);
    IF encoding.is_copy AND ids IS DISTINCT FROM '{}' THEN
        EXECUTE format($f$
            WITH current AS MATERIALIZED (%2$s),
                 gone AS (DELETE FROM %1$s old WHERE %3$s AND NOT EXISTS (SELECT FROM current WHERE current.id = old.id))
            INSERT INTO %1$s
            SELECT * FROM current WHERE NOT EXISTS (SELECT FROM %1$s old WHERE old.id = current.id AND record_image_eq(old, ROW(current.*)))
            ON CONFLICT (id) DO UPDATE SET partition = excluded.partition, has_target = excluded.has_target, vector = excluded.vector,
                                           learned = excluded.learned, cell = excluded.cell, radius = excluded.radius$f$,
            knn._encoded_table(encoding.id),
            knn._encoded_rows_sql(space, encoding, space.relation,
                                  CASE WHEN ids IS NULL THEN 'true' ELSE knn._id_test(space.relation::regclass, space.id, '$2') END),
            CASE WHEN ids IS NULL THEN 'true' ELSE 'old.id = ANY ($2)' END)
        USING encoding, ids;
        GET DIAGNOSTICS written = ROW_COUNT;
        PERFORM knn._count_encoded_rows(encoding) WHERE ids IS NULL;
    END IF;
    -- Searches check the fit only while there is a tail, so the writes that have outdated it stay there until the refit.
    UPDATE knn._encodings SET mark = CASE WHEN knn._is_fit_outdated(dataset) AND ids IS NOT NULL THEN mark ELSE new_mark END,
                              folded = folded + written
    WHERE id = encoding.id;
    RETURN ids IS NOT NULL;
END $$;

-- Stores the plan of the fast path, and generates its function.
CREATE OR REPLACE FUNCTION knn._prepare_fast_path(description jsonb, space knn._space) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    current knn._encodings := knn._current_encoding((description ->> 'uuid')::uuid, space);
    index knn._indexes;
BEGIN
    PERFORM FROM knn._encodings WHERE id = current.id FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    index := knn._ready_index(description, space);
    EXECUTE knn._search_function_sql(description, current, index);
    EXECUTE format('GRANT EXECUTE ON FUNCTION %1$s TO PUBLIC; ALTER FUNCTION %1$s OWNER TO %2$s',
                   knn._search_function(current.id), knn._owner_of(space.relation::regclass));
    DELETE FROM knn._fast_paths WHERE encoding = current.id;
    INSERT INTO knn._fast_paths SELECT * FROM knn._fast_path_for(description, space, current.id, index.id);
END $$;

-- Puts an encoding in service in place of the one there is. With none, it only takes note of a new index.
CREATE OR REPLACE FUNCTION knn._serve_encoding(dataset text, encoding_id uuid) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    ds knn._datasets := knn._lock_dataset(dataset);
    description jsonb := knn._describe(dataset, hold => true);
BEGIN
    IF EXISTS (SELECT FROM knn._encodings e WHERE e.id = encoding_id AND e.dataset = ds.uuid) THEN
        DELETE FROM knn._encodings e WHERE e.dataset = ds.uuid AND in_service;
        UPDATE knn._encodings SET in_service = true WHERE id = encoding_id;
    END IF;
    PERFORM knn._prepare_fast_path(description, knn._space_of(description));
END $$;

-- Renews the encoding in service, or drops it if it has no more use. Says whether a new one should be made: where there
-- is none, and where writes have scattered the partitions of one that has no index.
CREATE OR REPLACE FUNCTION knn._renew_encoding(dataset text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    description jsonb := knn._describe(dataset, hold => true);
    ds knn._datasets := knn._require_owner(dataset);
    space knn._space := knn._space_of(description);
    serving knn._encodings := (SELECT e FROM knn._encodings e WHERE e.dataset = ds.uuid AND in_service);
    was_logged boolean;
    ready bigint;
BEGIN
    IF (serving.id = (knn._current_encoding(ds.uuid, space)).id AND knn._keeps_encoding(ds, serving)) IS NOT TRUE THEN
        DELETE FROM knn._encodings WHERE id = serving.id;
        PERFORM knn._queue_index_if_needed(dataset, by_write => true) WHERE serving.id IS NOT NULL;
        RETURN knn._gains_by_encoding(ds);
    END IF;
    was_logged := knn._fold(space, serving.id);
    ready := (knn._ready_index(description, space)).id;
    IF NOT was_logged
       OR (SELECT (revision, index) FROM knn._fast_paths WHERE encoding = serving.id)
          IS DISTINCT FROM ROW((description ->> 'revision')::bigint, ready) THEN
        PERFORM knn._prepare_fast_path(description, space);
    END IF;
    RETURN description ? 'partition_by' AND knn._gains_by_encoding(ds) AND NOT EXISTS (SELECT FROM knn._indexes WHERE encoding = serving.id)
        AND (SELECT folded > rows / 2 FROM knn._encodings WHERE id = serving.id);
END $$;
