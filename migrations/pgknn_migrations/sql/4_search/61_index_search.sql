-- The approximate search: an HNSW index picks candidates, and their true distances rank them.

-- SQL for pgvector's own float32 distance, for a lone wide vector that needs no scaling. Otherwise null.
CREATE OR REPLACE FUNCTION knn._float32_distance_sql(space knn._space) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN space.dims[1] > 64 THEN '(' || space.vectors[1] || $f$ OPERATOR(@vector@.$f$ || knn._own_operator(space) || ') $2[1])'
                                         || CASE space.metric WHEN 'cosine' THEN '' ELSE ' * $6[1]' END END;

-- SQL for the `id` and `distance` of the indexed rows that pass a test, in the index's order. The test may read `id` and
-- `has_target`, and `query` is SQL for the encoded query.
CREATE OR REPLACE FUNCTION knn._index_order_sql(space knn._space, index knn._indexes, query text, test text) RETURNS text
LANGUAGE sql STABLE
RETURN format($f$SELECT id, %s OPERATOR(@vector@.%s) %s AS distance FROM %s AS indexed WHERE %s AND %s ORDER BY 2$f$,
              knn._index_key_sql(index, 'vector'), index.operator, knn._index_key_sql(index, query),
              coalesce(knn._encoded_table(index.encoding), format(
                  '(SELECT %s::text COLLATE "C" AS id, %s IS NOT NULL AS has_target, %3$I AS vector FROM %4$s WHERE %3$I IS NOT NULL)',
                  knn._id_sql(space.id), coalesce(quote_ident(space.target ->> 'stored'), 'NULL'), space.features[1] ->> 'stored', space.relation)),
              test, knn._trial_predicate(space, index, 'id'));

-- SQL for the first of those rows that pass the predicate, in the columns of a knn._candidate_row. $7 is the encoded query.
CREATE OR REPLACE FUNCTION knn._index_scan_sql(space knn._space, options knn._search_options, index knn._indexes, distance_sql text,
                                               tail text[], max_rows int) RETURNS text LANGUAGE sql STABLE
RETURN format('SELECT _knn_row.* FROM (%s LIMIT 1000) AS _knn_picked (_knn_picked_id, _knn_distance), LATERAL ('
              'SELECT ctid, %s::text, %s::bigint, %s::text, %s, NULL::float8, %s, 1::bigint FROM %s WHERE %s AND (%s) IS TRUE LIMIT 1'
              ') AS _knn_row LIMIT %s',
              knn._index_order_sql(space, index, '$7', format('id <> ALL (%L)', tail)),
              knn._id_sql(space.id), CASE space.id ->> 'type' WHEN 'integer' THEN knn._id_sql(space.id) ELSE 'NULL' END,
              options.target_sql, distance_sql, coalesce(options.data_sql, 'NULL::jsonb'), space.relation,
              knn._id_test(space.relation::regclass, space.id, 'ARRAY[_knn_picked_id]'), options.predicate, max_rows);

-- Sets each {name, value} until the transaction ends, and returns the pairs that undo it. A SET clause will not do:
-- pgvector's settings vary, and only a superuser may name them in one before its library is loaded.
CREATE OR REPLACE FUNCTION knn._swap_settings(settings text[]) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    previous text[] := settings;
    ignored text;
BEGIN
    FOR i IN 1 .. array_length(settings, 1) LOOP
        previous[i][2] := nullif(current_setting(settings[i][1], true), '');
        ignored := set_config(settings[i][1], settings[i][2], true);
    END LOOP;
    RETURN previous;
END $$;

-- Up to `max_rows` rows of a query on an index, sorted by distance, or null if one pass at this ef_search runs out of rows.
-- Each row costs a distance, so while they come in order, this stops at the first after `min_rows` that does not tie.
-- `depth` is how many of the index's entries it takes to get k rows: dead rows and those that a filter rejects count too.
CREATE OR REPLACE FUNCTION knn._index_scan(index regclass, ef_search int, space knn._space, point knn._point, axes float8[],
                                vector @vector@.vector, query text, k int, min_rows int, max_rows int,
                                OUT candidates knn._candidate_row[], OUT depth bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    saved_settings text[] := knn._swap_settings(ARRAY[['hnsw.ef_search', ef_search::text], ['hnsw.iterative_scan', 'off']]);
    entries_before bigint := pg_stat_get_xact_tuples_returned(index);
    scan refcursor;
    candidate knn._candidate_row;
    previous float8 := 0;
    is_sorted boolean := true;
BEGIN
    OPEN scan NO SCROLL FOR EXECUTE query
    USING point.numbers, point.vectors, point.categories, axes, space.centers, space.factors, vector;
    FOR i IN 1 .. max_rows LOOP
        FETCH scan INTO candidate;
        EXIT WHEN NOT FOUND;
        candidates[i] := candidate;
        is_sorted := is_sorted AND candidate.distance >= previous;
        EXIT WHEN i > min_rows AND is_sorted AND candidate.distance > knn._with_tolerance(previous);
        previous := candidate.distance;
    END LOOP;
    CLOSE scan;
    saved_settings := knn._swap_settings(saved_settings);
    -- Null if nothing was counted: track_counts is off, or another plan was chosen.
    depth := nullif(pg_stat_get_xact_tuples_returned(index) - entries_before, 0) * k / greatest(cardinality(candidates), 1);
    IF candidate.row_ctid IS NULL THEN
        candidates := NULL;
    ELSIF NOT is_sorted THEN
        candidates := ARRAY(SELECT each FROM unnest(candidates) AS each ORDER BY each.distance);
    END IF;
END $$;

-- The ef_search at which an index keeps its recall down to this depth, given what was measured for the first k entries.
-- Well past those it is doubled, since the rows that are left may be just those that the graph is worst at finding.
CREATE OR REPLACE FUNCTION knn._ef_search_for(depth bigint, k int, measured_k int, measured_ef_search int) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ceil(measured_ef_search::float8 / measured_k
            * CASE WHEN depth <= 1.3 * greatest(k, measured_k) + 1 THEN greatest(k, measured_k) ELSE 2 * depth END - 1e-9);

-- How many rows to take from an index. Tabular rows often tie, which only the rows past the k-th show. One pass yields
-- ef_search rows, of which one may be left out.
CREATE OR REPLACE FUNCTION knn._index_rows(space knn._space, options knn._search_options, index knn._indexes) RETURNS int
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN greatest(options.k, least(
    CASE WHEN NOT index.lossy THEN options.k + CASE WHEN cardinality(space.vectors) = 0 THEN 20
                                                    WHEN options.shares_ties OR options.needs_float64 THEN 2 ELSE 0 END END,
    knn._ef_search_for(options.k, options.k, index.k, index.ef_search) - 1, index.rows / 2));

-- Whether float32 can rank these sorted candidates. It cannot beyond certain distances, nor from far outside the rows,
-- where they differ by less than it can show. Under cosine zero rows lie at 1, and are not in the index.
CREATE OR REPLACE FUNCTION knn._can_rank(space knn._space, index knn._indexes, candidates knn._candidate_row[], k int) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (candidates[k].distance = 0
        OR candidates[k].distance BETWEEN 1e-18 AND CASE index.operator WHEN '<=>' THEN 0.999::float8 ELSE 1e18 END)
    AND (cardinality(space.numbers) > 0 AND candidates[1].distance / nullif(candidates[cardinality(candidates)].distance, 0)
                                            BETWEEN 1 - 5e-7::float8 AND 1 - 1e-12::float8) IS NOT TRUE;

-- A small partition is quicker to scan. The first rows of a new category lie apart from the graph, which may have no path to them.
CREATE OR REPLACE FUNCTION knn._suits_index(encoding knn._encodings, point knn._point) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    FOR n IN 1 .. cardinality(point.categories) LOOP
        IF encoding.spares[n] = 1 AND array_position(encoding.codes, knn._category_code(point.categories[n], n)) IS NULL THEN
            RETURN false;
        END IF;
    END LOOP;
    RETURN point.partition_key IS NULL OR (point.partition_key = ANY (encoding.large_partitions)) IS NOT FALSE;
END $$;

-- Null when the index cannot keep its recall for this query.
CREATE OR REPLACE FUNCTION knn._index_search(space knn._space, point knn._point, options knn._search_options, index knn._indexes)
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    ef_search bigint := least(knn._ef_search_for(options.k, options.k, index.k, index.ef_search)
                              * CASE WHEN options.has_filter THEN 4 ELSE 1 END, 1000);
    max_rows int := knn._index_rows(space, options, index);
    distance_sql text := CASE WHEN NOT options.needs_float64 THEN knn._float32_distance_sql(space) END;
    vector @vector@.vector := point.vectors[1];
    tail text[] := '{}';
    axes float8[];
    query text;
    scan record;
    needed_ef_search bigint;
BEGIN
    IF index.encoding IS NOT NULL THEN
        vector := knn._encode_point(options.encoding, point);
        tail := options.tail;
    END IF;
    IF distance_sql IS NULL THEN
        distance_sql := (knn._distance_sql(space, overflow_safe => false)).exact;
        IF cardinality(space.vectors) > 0 OR space.metric = 'cosine' THEN
            axes := knn._point_axes(space, point);
        END IF;
    END IF;
    query := knn._index_scan_sql(space, options, index, distance_sql, tail, max_rows);

    LOOP
        scan := knn._index_scan(knn._index_relation(space.relation::regclass, index), ef_search::int, space, point, axes, vector, query,
                                options.k, CASE WHEN index.lossy THEN max_rows ELSE options.k END, max_rows);
        needed_ef_search := knn._ef_search_for(scan.depth, options.k, index.k, index.ef_search);
        EXIT WHEN scan.candidates IS NOT NULL AND needed_ef_search <= ef_search;
        IF (needed_ef_search <= 1000 AND ef_search < 1000) IS NOT TRUE THEN  -- pgvector's limit
            RETURN NULL;
        END IF;
        ef_search := least(greatest(needed_ef_search * 5 / 4, ef_search * 2), 1000);
    END LOOP;
    IF knn._can_rank(space, index, scan.candidates, options.k) IS NOT TRUE THEN
        RETURN NULL;
    ELSIF tail <> '{}' THEN
        scan.candidates := ARRAY(SELECT each FROM unnest(scan.candidates || knn._search_among(space, point, options, tail)) AS each
                                 ORDER BY each.distance);
    END IF;
    RETURN knn._select_neighbors(scan.candidates, options);
END $$;
