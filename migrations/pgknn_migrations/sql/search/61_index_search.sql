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

-- The first `wanted` rows of a query on an index, nearest first, or null if it runs out of them. Each row costs a key,
-- so while they come in order, this stops at the first that lies beyond the `enough`-th.
CREATE OR REPLACE FUNCTION knn._walk(settings text[], space knn._space, point knn._point, axes float8[], query text,
                          enough int, wanted int)
RETURNS knn._hit[] LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    previous text[] := knn._swap_settings(settings);
    candidates refcursor;
    hits knn._hit[] := '{}';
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
    IF hit.place IS NULL THEN
        RETURN NULL;
    ELSIF ordered THEN
        RETURN hits;
    END IF;
    RETURN ARRAY(SELECT each FROM unnest(hits) AS each ORDER BY each.distance);
END $$;

-- Whether an index can vouch for rows up to this distance. Beyond these limits float32 cannot tell rows apart, and
-- under cosine zero rows lie at 1 and are not in the index.
CREATE OR REPLACE FUNCTION knn._trusted(last float8, operator text) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN last = 0 OR last BETWEEN 1e-18 AND CASE operator WHEN '<=>' THEN 0.999::float8 ELSE 1e18 END;

-- Null when the index cannot be trusted with this query, which then goes to the scan.
CREATE OR REPLACE FUNCTION knn._index_search(space knn._space, point knn._point, ask knn._ask, index knn._indexes)
RETURNS knn._hit[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- Recall was measured for index.k rows and no filter. Harder questions get more effort.
    effort int := ceil(index.ef_search * greatest(1, ask.k::float8 / index.k) * CASE WHEN ask.filtered THEN 3 ELSE 1 END);
    -- Tables are full of ties, which the rows past the k-th bring to light.
    wanted int := ask.k + CASE WHEN cardinality(space.vectors) = 0 THEN 20 WHEN ask.sharing OR ask.precise THEN 2 ELSE 0 END;
    keys record := knn._index_keys(space, index);
    exact text := CASE WHEN NOT ask.precise THEN knn._float32_formula(space, index) END;
    axes float8[];
    query text;
    hits knn._hit[];
BEGIN
    -- The first rows of a new category lie apart from the graph, which may have no path to them.
    FOR place IN 1 .. cardinality(point.categories) LOOP
        IF NOT nullif(index.known -> (place - 1), 'null') @> to_jsonb(knn._key_code(point.categories[place])) THEN
            RETURN NULL;
        END IF;
    END LOOP;
    IF index.lossy THEN
        wanted := greatest(wanted, effort);
    ELSIF ask.filtered THEN  -- the rows that match may be far off, where the graph yields them out of order
        wanted := greatest(wanted, 6 * greatest(ask.k, index.k));
    END IF;
    -- Wanting more than one pass yields would search further than ef_search says. It yields a row left out too.
    wanted := greatest(ask.k, least(wanted, effort - 1, index.rows / 2));
    IF exact IS NULL THEN
        exact := (knn._formulas(space, careful => false)).exact;
        IF cardinality(space.vectors) > 0 OR space.metric = 'cosine' THEN
            axes := knn._query_axes(space, point);
        END IF;
    END IF;
    query := knn._index_query(space.relation, space.id, ask.target, exact, ask.data, ask.predicate,
                              keys.stored, index.operator, keys.query, wanted);

    IF wanted < effort AND effort <= 1000 AND NOT ask.filtered THEN  -- one pass is cheaper, and nearly always enough
        hits := knn._walk(ARRAY[['hnsw.ef_search', effort::text], ['hnsw.iterative_scan', 'off']],
                          space, point, axes, query, CASE WHEN index.lossy THEN wanted ELSE ask.k END, wanted);
    END IF;
    IF hits IS NULL THEN  -- past a twentieth of the rows, walking the graph costs more than the scan
        hits := knn._walk(ARRAY[['hnsw.ef_search', least(effort, 1000)::text],
                                ['hnsw.iterative_scan', 'relaxed_order'],
                                ['hnsw.max_scan_tuples', greatest(index.rows / 20, 20 * wanted, 1000)::text],
                                ['hnsw.scan_mem_multiplier', '8']], space, point, axes, query, wanted, wanted);
    END IF;

    -- A filter or dead rows may have used the search up.
    RETURN CASE WHEN knn._trusted(hits[ask.k].distance, index.operator) THEN knn._kept(hits, ask) END;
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
