-- The exact search: a scan that keeps a short list, and scans again only when that list may lack a row.

-- The largest distance that ties with this one.
CREATE OR REPLACE FUNCTION knn._reach(distance float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN distance / (1 - 1e-9::float8);

-- Run a query whose columns are place, id, target, distance, bound, data and count. Nearest first.
CREATE OR REPLACE FUNCTION knn._hits(space knn._space, point knn._point, axes float8[], query text) RETURNS knn._hit[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hits knn._hit[];
BEGIN
    EXECUTE format(
        'SELECT array_agg(ROW(place, id::text, %s, target::text, distance, bound, data, count)::knn._hit ORDER BY distance) '
        'FROM (%s) AS hit (place, id, target, distance, bound, data, count)',
        CASE space.id ->> 'type' WHEN 'integer' THEN 'id::bigint' ELSE 'NULL' END,
        query)
    INTO hits USING point.numbers, point.vectors, point.categories, axes, space.centers, space.factors;
    RETURN coalesce(hits, '{}');
END $$;

-- SQL for the rows that are asked for, in the columns that knn._hits reads.
CREATE OR REPLACE FUNCTION knn._measured(space knn._space, ask knn._ask, exact text, bound text) RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT ctid, %I, %s, %s, %s, NULL::jsonb, 1 FROM %s WHERE %s', space.id ->> 'stored',
              ask.target, exact, coalesce(bound, 'NULL::float8'), space.relation, ask.predicate);

-- SQL for the rows no further than `reach`, as a FROM item.
CREATE OR REPLACE FUNCTION knn._within(space knn._space, ask knn._ask, exact text, bound text, reach float8) RETURNS text
LANGUAGE sql STABLE
RETURN format('(%s AND %s <= %L OFFSET 0) AS near (place, id, target, distance, bound, data, count) WHERE distance <= %3$L',
              knn._measured(space, ask, exact, NULL), coalesce(bound, exact), reach);

-- The first k of hits that come nearest first: by distance, and by id among distances that tie.
CREATE OR REPLACE FUNCTION knn._listed(hits knn._hit[], k int) RETURNS knn._hit[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    reach float8 := coalesce(knn._reach(hits[k].distance), 'infinity');
    previous float8 := -1;
    hit knn._hit;
    tied boolean := false;
BEGIN
    FOREACH hit IN ARRAY hits LOOP
        EXIT WHEN hit.distance > reach;
        tied := hit.distance <= knn._reach(previous);
        EXIT WHEN tied;
        previous := hit.distance;
    END LOOP;
    IF NOT tied THEN
        RETURN hits[:k];
    END IF;
    RETURN ARRAY(
        SELECT ROW(place, id, serial, target, distance, bound, data, count)::knn._hit
        FROM (SELECT *, distance > knn._reach(lag(distance) OVER (ORDER BY distance)) AS apart
              FROM unnest(hits) WHERE distance <= reach) AS near
        ORDER BY count(*) FILTER (WHERE apart) OVER (ORDER BY distance), serial, id COLLATE "C"
        LIMIT k);
END $$;

-- What was asked for, out of hits that hold all of it.
CREATE OR REPLACE FUNCTION knn._kept(hits knn._hit[], ask knn._ask) RETURNS knn._hit[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    reach float8 := knn._reach(hits[ask.k].distance);
BEGIN
    IF NOT ask.sharing THEN
        RETURN knn._listed(hits, ask.k);
    ELSIF hits[ask.k + 1].distance <= reach THEN
        RETURN ARRAY(SELECT hit FROM unnest(hits) AS hit WHERE hit.distance <= reach);
    END IF;
    RETURN hits[:ask.k];
END $$;

-- The answer when more rows tie for the last place than the short list holds.
CREATE OR REPLACE FUNCTION knn._with_all_ties(space knn._space, point knn._point, axes float8[], ask knn._ask, hits knn._hit[],
                                   within text) RETURNS knn._hit[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF ask.sharing THEN
        RETURN knn._hits(space, point, axes, format(
            'SELECT NULL::tid, NULL::text, %s, distance, NULL::float8, NULL::jsonb, count(*) FROM %s GROUP BY distance%s',
            CASE WHEN ask.averaging THEN 'sum(target::float8) / count(*)' ELSE 'target' END, within,
            CASE WHEN NOT ask.averaging THEN ', target' END));
    END IF;
    hits := hits || knn._hits(space, point, axes, format(
        'SELECT * FROM %s AND knn._reach(distance) >= %L ORDER BY %s LIMIT %s', within, hits[ask.k].distance,
        CASE space.id ->> 'type' WHEN 'integer' THEN 'id' ELSE 'id::text COLLATE "C"' END, ask.k));
    RETURN knn._listed(ARRAY(SELECT DISTINCT ON (hit.distance, hit.place) hit FROM unnest(hits) AS hit
                             ORDER BY hit.distance, hit.place), ask.k);
END $$;

-- The predicate, between tests that set most rows aside cheaply. The k-th distance in a sample is no less than the
-- true one, and no single feature of a row within it adds more. The features that rule out most rows come first.
CREATE OR REPLACE FUNCTION knn._screened(space knn._space, point knn._point, ask knn._ask, exact text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    sample knn._space := space;
    reach float8 := ask.radius;
    tests text[];
    passing float8[];
BEGIN
    sample.relation := format('%s TABLESAMPLE SYSTEM (%s) REPEATABLE (0)', space.relation, 1500 / sqrt(space.rows));
    IF reach IS NULL THEN
        reach := (knn._hits(space, point, NULL, format('%s ORDER BY 4 LIMIT %s', knn._measured(sample, ask, exact, NULL),
                                                       ask.k)))[ask.k].distance;
    END IF;
    reach := knn._reach(knn._reach(reach));  -- once for ties, and once for rounding
    tests := ARRAY(SELECT format('%s <= %L', term, reach) FROM unnest(knn._terms(space)) AS term);
    IF reach IS NULL OR tests = '{}' THEN
        RETURN ask.predicate;
    END IF;
    EXECUTE format('SELECT ARRAY[avg((%s)::int)] FROM (SELECT * FROM %s LIMIT 300) AS few',
                   array_to_string(tests, ')::int), avg(('), sample.relation)
    INTO passing USING point.numbers, point.vectors, point.categories;
    RETURN array_to_string(ARRAY(SELECT test FROM unnest(tests, passing) AS tried (test, share) WHERE share < 0.85 ORDER BY share)
                           || ask.predicate || format('%s <= %L', exact, reach), ' AND ');
END $$;

CREATE OR REPLACE FUNCTION knn._scan(space knn._space, point knn._point, ask knn._ask, careful boolean) RETURNS knn._hit[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    formulas record := knn._formulas(space, careful);
    axes float8[] := knn._query_axes(space, point);
    -- Rows past the k-th show that no tie runs on, which spares a second scan. That is worth less on a small table, and
    -- with vectors each costs a slow float64 distance.
    wanted int := ask.k + CASE cardinality(space.vectors) WHEN 0 THEN ask.k + least(space.rows / 100 + 2, 60)
                                                          ELSE ask.k / 8 + 6 END;
    hits knn._hit[];
    reach float8;
BEGIN
    IF space.rows >= 5000 AND formulas.bound IS NULL AND NOT careful THEN
        ask.predicate := knn._screened(space, point, ask, formulas.exact);
    END IF;
    IF ask.radius IS NOT NULL THEN
        hits := knn._hits(space, point, axes, 'SELECT * FROM '
                          || knn._within(space, ask, formulas.exact, formulas.bound, knn._reach(ask.radius)));
        RETURN knn._listed(hits, cardinality(hits));
    END IF;

    -- No index matches either ordering. The planner puts off the costly exact distance until after the limit.
    hits := knn._hits(space, point, axes, format(
        '%s ORDER BY %s LIMIT %s', knn._measured(space, ask, formulas.exact, formulas.bound),
        CASE WHEN formulas.bound IS NULL THEN 4 ELSE 5 END, wanted));
    reach := knn._reach(hits[ask.k].distance);

    IF formulas.bound IS NOT NULL AND cardinality(hits) = wanted THEN
        IF (SELECT max(bound) FROM unnest(hits)) > reach THEN
            RETURN knn._kept(hits, ask);
        END IF;
        hits := knn._hits(space, point, axes, format(
            'SELECT * FROM %s ORDER BY distance LIMIT %s',
            knn._within(space, ask, formulas.exact, formulas.bound, reach), wanted));
        reach := knn._reach(hits[ask.k].distance);
    END IF;

    IF hits[wanted].distance <= reach THEN
        RETURN knn._with_all_ties(space, point, axes, ask, hits,
                                  knn._within(space, ask, formulas.exact, formulas.bound, reach));
    END IF;
    RETURN knn._kept(hits, ask);
END $$;

CREATE OR REPLACE FUNCTION knn._exact_search(space knn._space, point knn._point, ask knn._ask) RETURNS knn._hit[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hits knn._hit[];
    hit knn._hit;
BEGIN
    BEGIN
        hits := knn._scan(space, point, ask, careful => false);
        -- A sum of powers loses digits just before it underflows.
        FOREACH hit IN ARRAY hits LOOP
            IF space.metric = 'minkowski' AND hit.distance > 0 AND ln(hit.distance) * space.p < -680 THEN
                RAISE numeric_value_out_of_range;
            END IF;
        END LOOP;
        RETURN hits;
    EXCEPTION WHEN numeric_value_out_of_range THEN
        RETURN knn._scan(space, point, ask, careful => true);
    END;
END $$;
