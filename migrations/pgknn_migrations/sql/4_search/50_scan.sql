-- The exact search: a scan that keeps a short list, and scans again only when that list may lack a row.

-- The largest value that is within the tolerance of this one.
CREATE OR REPLACE FUNCTION knn._reach(distance float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN distance / (1 - 1e-9::float8);

-- The largest distance that can tie with this one, or show that its ties chain.
CREATE OR REPLACE FUNCTION knn._lookahead(distance float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN distance / (1 - 3e-9::float8);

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

-- Hits that come nearest first, up to the end of the k-th row's tie, each with the least distance in its own tie.
-- search/ties.py defines ties.
CREATE OR REPLACE FUNCTION knn._tie_distances(hits knn._hit[], k int)
RETURNS TABLE (hit knn._hit, tie float8) LANGUAGE plpgsql STABLE AS $$
DECLARE
    distances float8[] := ARRAY(SELECT distance FROM unnest(hits));
    place int := 0;
    run_end int := 0;
    tolerance float8;
    seen bigint := 0;
BEGIN
    FOREACH hit IN ARRAY hits LOOP
        place := place + 1;
        IF place > run_end OR hit.distance * (1 - tolerance) > tie THEN
            EXIT WHEN seen >= k;
            tie := hit.distance;
        END IF;
        IF place > run_end THEN
            run_end := place;
            WHILE distances[run_end + 1] * (1 - 1e-9::float8) <= distances[run_end] LOOP
                run_end := run_end + 1;
            END LOOP;
            tolerance := CASE WHEN distances[run_end] * (1 - 1e-9::float8) <= tie THEN 1e-9 ELSE 1e-12 END;
        END IF;
        seen := seen + hit.count;
        RETURN NEXT;
    END LOOP;
END $$;

-- The first k of hits that come nearest first: by distance, and by id among distances that tie.
CREATE OR REPLACE FUNCTION knn._listed(hits knn._hit[], k int) RETURNS knn._hit[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    previous float8 := -1;
    each knn._hit;
BEGIN
    FOREACH each IN ARRAY hits[:k + 1] LOOP
        IF each.distance <= knn._lookahead(previous) THEN
            RETURN ARRAY(SELECT hit FROM knn._tie_distances(hits, k) ORDER BY tie, (hit).serial, (hit).id COLLATE "C" LIMIT k);
        END IF;
        previous := each.distance;
    END LOOP;
    RETURN hits[:k];
END $$;

-- What was asked for, out of hits that hold all of it. Voters that tie all get the least of their distances.
CREATE OR REPLACE FUNCTION knn._kept(hits knn._hit[], ask knn._ask) RETURNS knn._hit[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    previous float8 := -1;
    seen bigint := 0;
    size int := 0;
    each knn._hit;
BEGIN
    IF NOT ask.sharing THEN
        RETURN knn._listed(hits, ask.k);
    END IF;
    FOREACH each IN ARRAY hits LOOP
        IF each.distance > knn._lookahead(previous) THEN
            EXIT WHEN seen >= ask.k;
        ELSIF each.distance > previous THEN
            RETURN ARRAY(SELECT ROW((hit).place, (hit).id, (hit).serial, (hit).target, tie, (hit).bound, (hit).data,
                                    (hit).count)::knn._hit FROM knn._tie_distances(hits, ask.k));
        END IF;
        previous := each.distance;
        seen := seen + each.count;
        size := size + 1;
    END LOOP;
    RETURN hits[:size];
END $$;

-- The answer when more rows come near the k-th than the short list holds.
CREATE OR REPLACE FUNCTION knn._with_all_ties(space knn._space, point knn._point, axes float8[], ask knn._ask,
                                   within text) RETURNS knn._hit[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF ask.sharing THEN
        RETURN knn._kept(knn._hits(space, point, axes, format(
            'SELECT NULL::tid, NULL::text, %s, distance, NULL::float8, NULL::jsonb, count(*) FROM %s GROUP BY distance%s',
            CASE WHEN ask.averaging THEN 'sum(target::float8) / count(*)' ELSE 'target::text COLLATE "C"' END, within,
            CASE WHEN NOT ask.averaging THEN ', 3' END)), ask);
    END IF;
    -- A row behind k others at its very distance is never listed.
    RETURN knn._listed(knn._hits(space, point, axes, format(
        'SELECT place, id, target, distance, bound, data, count '
        'FROM (SELECT *, row_number() OVER (PARTITION BY distance ORDER BY %s) AS rank FROM %s) AS ranked WHERE rank <= %s',
        CASE space.id ->> 'type' WHEN 'integer' THEN 'id' ELSE 'id::text COLLATE "C"' END, within, ask.k)), ask.k);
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
    reach := knn._reach(knn._lookahead(reach));  -- once for ties, and once for rounding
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
    reach := knn._lookahead(hits[ask.k].distance);

    IF formulas.bound IS NOT NULL AND cardinality(hits) = wanted THEN
        IF (SELECT max(bound) FROM unnest(hits)) > reach THEN
            RETURN knn._kept(hits, ask);
        END IF;
        hits := knn._hits(space, point, axes, format(
            'SELECT * FROM %s ORDER BY distance LIMIT %s',
            knn._within(space, ask, formulas.exact, formulas.bound, reach), wanted));
        reach := knn._lookahead(hits[ask.k].distance);
    END IF;

    IF hits[wanted].distance <= reach THEN
        RETURN knn._with_all_ties(space, point, axes, ask,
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
