-- The approximate search: an index picks candidates, and their true distances rank them.

-- pgvector's own float32 distance, for a lone wide vector that needs no scaling. Otherwise null.
CREATE OR REPLACE FUNCTION knn._float32_formula(space knn._space, index knn._indexes) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN cardinality(space.features) = 1 AND space.dims[1] > 64 AND space.factors[1] = ALL (space.factors)
                 AND space.factors[1] BETWEEN 1e-100 AND 1e100
                 AND (space.metric = 'minkowski' AND space.p IN (1, 2) OR space.metric = 'cosine' AND 0 = ALL (space.centers))
            THEN format($f$(%s OPERATOR(@vector@.%s) $2[1])%s$f$, space.vectors[1], index.operator,
                        CASE WHEN space.metric <> 'cosine' AND space.factors[1] <> 1 THEN format(' * %L', space.factors[1]) END)
       END;

-- SQL for the rows whose keys are nearest, in the columns of a knn._hit.
CREATE OR REPLACE FUNCTION knn._index_query(relation text, id jsonb, target text, distance text, data text, predicate text,
                                 stored_key text, operator text, query_key text, wanted int) RETURNS text
LANGUAGE sql STABLE
RETURN format($f$SELECT ctid, %I::text, %s::bigint, %s::text, %s, NULL::float8, %s, 1::bigint FROM %s WHERE %s
                 ORDER BY %s OPERATOR(@vector@.%s) %s LIMIT %s$f$,
              id ->> 'stored', CASE id ->> 'type' WHEN 'integer' THEN quote_ident(id ->> 'stored') ELSE 'NULL' END,
              target, distance, coalesce(data, 'NULL::jsonb'), relation, predicate,
              stored_key, operator, query_key, wanted);

-- Sets each {name, value} until the transaction ends, and returns the pairs that undo it. A SET clause will not do:
-- pgvector's settings vary, and only a superuser may name them in one before its library is loaded.
CREATE OR REPLACE FUNCTION knn._swap_settings(settings text[]) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    previous text[] := settings;
    ignored text;
BEGIN
    FOR place IN 1 .. array_length(settings, 1) LOOP
        previous[place][2] := nullif(current_setting(settings[place][1], true), '');
        ignored := set_config(settings[place][1], settings[place][2], true);
    END LOOP;
    RETURN previous;
END $$;

-- The first `wanted` rows of a query on an index, nearest first, or null if one pass of this width runs out of them. Each
-- row costs a key, so while they come in order, this stops at the first that lies beyond the `enough`-th.
-- `depth` is how many of the index's entries it takes to get k rows: dead rows and those that a filter rejects count too.
CREATE OR REPLACE FUNCTION knn._walk(index regclass, ef_search int, space knn._space, point knn._point, axes float8[], query text,
                          k int, enough int, wanted int, OUT hits knn._hit[], OUT depth bigint)
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    previous text[] := knn._swap_settings(ARRAY[['hnsw.ef_search', ef_search::text], ['hnsw.iterative_scan', 'off']]);
    entries bigint := pg_stat_get_xact_tuples_returned(index);
    candidates refcursor;
    hit knn._hit;
    last float8 := 0;
    ordered boolean := true;
BEGIN
    OPEN candidates NO SCROLL FOR EXECUTE query
    USING point.numbers, point.vectors, point.categories, axes, space.centers, space.factors;
    FOR place IN 1 .. wanted LOOP
        FETCH candidates INTO hit;
        EXIT WHEN NOT FOUND;
        hits[place] := hit;
        ordered := ordered AND hit.distance >= last;
        EXIT WHEN place > enough AND ordered AND hit.distance > knn._reach(last);
        last := hit.distance;
    END LOOP;
    CLOSE candidates;
    previous := knn._swap_settings(previous);
    -- Null if nothing was counted: track_counts is off, or another plan was chosen.
    depth := nullif(pg_stat_get_xact_tuples_returned(index) - entries, 0) * k / greatest(cardinality(hits), 1);
    IF hit.place IS NULL THEN
        hits := NULL;
    ELSIF NOT ordered THEN
        hits := ARRAY(SELECT each FROM unnest(hits) AS each ORDER BY each.distance);
    END IF;
END $$;

-- The ef_search at which an index keeps its recall down to this depth, given what was measured for the first k entries.
-- Well past those it is doubled, since the rows that are left may be just those that the graph is worst at finding.
CREATE OR REPLACE FUNCTION knn._width_for(depth bigint, k int, measured_k int, measured_width int) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN ceil(measured_width::float8 / measured_k * CASE WHEN depth <= 1.3 * greatest(k, measured_k) + 1 THEN greatest(k, measured_k)
                                                       ELSE 2 * depth END - 1e-9);

-- Whether an index can vouch for rows up to this distance. Beyond these limits float32 cannot tell rows apart, and
-- under cosine zero rows lie at 1 and are not in the index.
CREATE OR REPLACE FUNCTION knn._trusted(last float8, operator text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN last = 0 OR last BETWEEN 1e-18 AND CASE operator WHEN '<=>' THEN 0.999::float8 ELSE 1e18 END;

-- Null when the index cannot be trusted with this query, which then goes to the scan.
CREATE OR REPLACE FUNCTION knn._index_search(space knn._space, point knn._point, ask knn._ask, index knn._indexes)
RETURNS knn._hit[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    least_width bigint := knn._width_for(ask.k, ask.k, index.k, index.ef_search);
    width bigint := least(least_width * CASE WHEN ask.filtered THEN 4 ELSE 1 END, 1000);
    -- Tables are full of ties, which the rows past the k-th bring to light.
    wanted int := ask.k + CASE WHEN cardinality(space.vectors) = 0 THEN 20 WHEN ask.sharing OR ask.precise THEN 2 ELSE 0 END;
    keys record := knn._index_keys(space, index);
    exact text := CASE WHEN NOT ask.precise THEN knn._float32_formula(space, index) END;
    axes float8[];
    query text;
    walked record;
    needed bigint;
BEGIN
    -- The first rows of a new category lie apart from the graph, which may have no path to them.
    FOR place IN 1 .. cardinality(point.categories) LOOP
        IF NOT nullif(index.known -> (place - 1), 'null') @> to_jsonb(knn._key_code(point.categories[place])) THEN
            RETURN NULL;
        END IF;
    END LOOP;
    -- One pass yields `width` rows, of which one may be left out.
    wanted := greatest(ask.k, least(CASE WHEN index.lossy THEN least_width ELSE wanted END, least_width - 1, index.rows / 2));
    IF exact IS NULL THEN
        exact := (knn._formulas(space, careful => false)).exact;
        IF cardinality(space.vectors) > 0 OR space.metric = 'cosine' THEN
            axes := knn._query_axes(space, point);
        END IF;
    END IF;
    query := knn._index_query(space.relation, space.id, ask.target, exact, ask.data, ask.predicate,
                              keys.stored, index.operator, keys.query, wanted);

    LOOP
        walked := knn._walk(knn._index_relation(space.relation::regclass, index.id), width::int, space, point, axes, query,
                            ask.k, CASE WHEN index.lossy THEN wanted ELSE ask.k END, wanted);
        needed := knn._width_for(walked.depth, ask.k, index.k, index.ef_search);
        EXIT WHEN walked.hits IS NOT NULL AND needed <= width;
        IF (needed <= 1000 AND width < 1000) IS NOT TRUE THEN  -- pgvector searches no wider
            RETURN NULL;
        END IF;
        width := least(greatest(needed * 5 / 4, width * 2), 1000);
    END LOOP;
    -- From far outside the rows, distances differ by less than the float32 keys can show.
    IF cardinality(space.numbers) > 0 AND (walked.hits)[1].distance / nullif((walked.hits)[cardinality(walked.hits)].distance, 0)
                                          BETWEEN 1 - 5e-7::float8 AND 1 - 1e-12::float8 THEN
        RETURN NULL;
    END IF;
    RETURN CASE WHEN knn._trusted((walked.hits)[ask.k].distance, index.operator) THEN knn._kept(walked.hits, ask) END;
END $$;

CREATE OR REPLACE FUNCTION knn._nearest(space knn._space, point knn._point, ask knn._ask, index knn._indexes,
                             OUT hits knn._hit[], OUT exact boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF index.id IS NOT NULL AND ask.radius IS NULL THEN
        BEGIN
            hits := knn._index_search(space, point, ask, index);
        EXCEPTION WHEN numeric_value_out_of_range THEN
            NULL;  -- the scan copes with that
        END;
    END IF;
    exact := hits IS NULL;
    IF exact THEN
        hits := knn._exact_search(space, point, ask);
    END IF;
END $$;
