-- The approximate search: an HNSW index picks candidates, and their true distances rank them.

-- SQL for pgvector's own float32 distance, for a lone wide vector that needs no scaling. Otherwise null.
CREATE OR REPLACE FUNCTION knn._float32_distance_sql(space knn._space, index knn._indexes) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN cardinality(space.features) = 1 AND space.dims[1] > 64 AND space.factors[1] = ALL (space.factors)
                 AND space.factors[1] BETWEEN 1e-100 AND 1e100
                 AND (space.metric = 'minkowski' AND space.p IN (1, 2) OR space.metric = 'cosine' AND 0 = ALL (space.centers))
            THEN format($f$(%s OPERATOR(@vector@.%s) $2[1])%s$f$, space.vectors[1], index.operator,
                        CASE WHEN space.metric <> 'cosine' AND space.factors[1] <> 1 THEN format(' * %L', space.factors[1]) END)
       END;

-- SQL for the rows whose keys are nearest, in the columns of a knn._candidate_row.
CREATE OR REPLACE FUNCTION knn._index_scan_sql(relation text, id jsonb, target_sql text, distance_sql text, data_sql text,
                                    predicate text, stored_key text, operator text, query_key text, max_rows int) RETURNS text
LANGUAGE sql STABLE
RETURN format($f$SELECT ctid, %s::text, %s::bigint, %s::text, %s, NULL::float8, %s, 1::bigint FROM %s WHERE %s
                 ORDER BY %s OPERATOR(@vector@.%s) %s LIMIT %s$f$,
              knn._id_sql(id), CASE id ->> 'type' WHEN 'integer' THEN quote_ident(id ->> 'stored') ELSE 'NULL' END,
              target_sql, distance_sql, coalesce(data_sql, 'NULL::jsonb'), relation, predicate,
              stored_key, operator, query_key, max_rows);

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
-- Each row costs a key, so while they come in order, this stops at the first after `min_rows` that does not tie.
-- `depth` is how many of the index's entries it takes to get k rows: dead rows and those that a filter rejects count too.
CREATE OR REPLACE FUNCTION knn._index_scan(index regclass, ef_search int, space knn._space, point knn._point, axes float8[],
                                query text, k int, min_rows int, max_rows int,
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
    USING point.numbers, point.vectors, point.categories, axes, space.centers, space.factors;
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

-- Whether an index can be relied on up to this distance. Beyond these limits float32 cannot tell rows apart, and
-- under cosine zero rows lie at 1 and are not in the index.
CREATE OR REPLACE FUNCTION knn._is_in_index_range(kth_distance float8, operator text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN kth_distance = 0 OR kth_distance BETWEEN 1e-18 AND CASE operator WHEN '<=>' THEN 0.999::float8 ELSE 1e18 END;

-- Null when the index cannot keep its recall for this query.
CREATE OR REPLACE FUNCTION knn._index_search(space knn._space, point knn._point, options knn._search_options, index knn._indexes)
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    min_ef_search bigint := knn._ef_search_for(options.k, options.k, index.k, index.ef_search);
    ef_search bigint := least(min_ef_search * CASE WHEN options.has_filter THEN 4 ELSE 1 END, 1000);
    -- Tabular rows often tie, which only the rows past the k-th show.
    max_rows int := options.k + CASE WHEN cardinality(space.vectors) = 0 THEN 20
                                     WHEN options.shares_ties OR options.needs_float64 THEN 2 ELSE 0 END;
    keys record := knn._index_key_sql(space, index);
    distance_sql text := CASE WHEN NOT options.needs_float64 THEN knn._float32_distance_sql(space, index) END;
    axes float8[];
    query text;
    scan record;
    needed_ef_search bigint;
BEGIN
    -- The first rows of a new category lie apart from the graph, which may have no path to them.
    FOR i IN 1 .. cardinality(point.categories) LOOP
        IF NOT nullif(index.known_codes -> (i - 1), 'null') @> to_jsonb(knn._key_code(point.categories[i])) THEN
            RETURN NULL;
        END IF;
    END LOOP;
    -- One pass yields ef_search rows, of which one may be left out.
    max_rows := greatest(options.k, least(CASE WHEN index.lossy THEN min_ef_search ELSE max_rows END,
                                          min_ef_search - 1, index.rows / 2));
    IF distance_sql IS NULL THEN
        distance_sql := (knn._distance_sql(space, overflow_safe => false)).exact;
        IF cardinality(space.vectors) > 0 OR space.metric = 'cosine' THEN
            axes := knn._point_axes(space, point);
        END IF;
    END IF;
    query := knn._index_scan_sql(space.relation, space.id, options.target_sql, distance_sql, options.data_sql, options.predicate,
                                 keys.stored, index.operator, keys.query, max_rows);

    LOOP
        scan := knn._index_scan(knn._index_relation(space.relation::regclass, index.id), ef_search::int, space, point, axes, query,
                                options.k, CASE WHEN index.lossy THEN max_rows ELSE options.k END, max_rows);
        needed_ef_search := knn._ef_search_for(scan.depth, options.k, index.k, index.ef_search);
        EXIT WHEN scan.candidates IS NOT NULL AND needed_ef_search <= ef_search;
        IF (needed_ef_search <= 1000 AND ef_search < 1000) IS NOT TRUE THEN  -- pgvector's limit
            RETURN NULL;
        END IF;
        ef_search := least(greatest(needed_ef_search * 5 / 4, ef_search * 2), 1000);
    END LOOP;
    -- From far outside the rows, distances differ by less than the float32 keys can show.
    IF cardinality(space.numbers) > 0
       AND (scan.candidates)[1].distance / nullif((scan.candidates)[cardinality(scan.candidates)].distance, 0)
           BETWEEN 1 - 5e-7::float8 AND 1 - 1e-12::float8 THEN
        RETURN NULL;
    END IF;
    RETURN CASE WHEN knn._is_in_index_range((scan.candidates)[options.k].distance, index.operator)
                THEN knn._select_neighbors(scan.candidates, options) END;
END $$;

-- The neighbours of a point, within its partition: from the index if there is one and it can answer, and otherwise from the scan.
CREATE OR REPLACE FUNCTION knn._nearest(space knn._space, point knn._point, options knn._search_options, index knn._indexes,
                             OUT neighbors knn._candidate_row[], OUT exact boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF space.partition_column IS NOT NULL THEN
        options.predicate := format('%s AND %s', knn._in_partitions_sql(space.relation, space.partition_column, ARRAY[point.partition_key]),
                                    options.predicate);
        options.has_filter := true;
        space.rows := least(space.rows, 1000);  -- a sample of the whole table would cost more than it prunes
    END IF;
    IF index.id IS NOT NULL AND options.radius IS NULL THEN
        BEGIN
            neighbors := knn._index_search(space, point, options, index);
        EXCEPTION WHEN numeric_value_out_of_range THEN
            NULL;  -- the scan copes with that
        END;
    END IF;
    exact := neighbors IS NULL;
    IF exact THEN
        neighbors := knn._exact_search(space, point, options);
    END IF;
END $$;
