-- Running a plan for one query, to list its neighbours or to have them vote.

-- Neighbours that came with their data, as knn.neighbors lists them.
CREATE OR REPLACE FUNCTION knn._listed_neighbors(neighbors knn._candidate_row[], exact boolean) RETURNS SETOF knn.neighbor LANGUAGE sql STABLE
AS 'SELECT ordinality::int, id, target, distance, data, exact FROM pg_catalog.unnest(neighbors) WITH ORDINALITY';

-- The nearest k rows, or with a `radius` those within it or tied with it: all of them, unless the call gave a `k`.
CREATE OR REPLACE FUNCTION knn._neighbor_rows(plan knn._search_plan, point knn._point, k int, radius float8) RETURNS SETOF knn.neighbor
LANGUAGE plpgsql STABLE AS $$
DECLARE
    asked record;
    options knn._search_options;
    nearest record;
    data_sql text;
BEGIN
    IF NOT (radius >= 0 AND radius < 'Infinity') THEN  -- NaN is above every number
        RAISE invalid_parameter_value USING
            MESSAGE = format('radius is %s in a search of dataset %L', radius, (plan.space).dataset),
            HINT = 'Give a finite number of at least 0.';
    ELSIF radius > 1e300 THEN
        radius := 1e300;  -- which leaves room for the tolerance
    END IF;
    IF radius IS NOT NULL AND k IS NOT NULL THEN
        RETURN QUERY SELECT * FROM knn._neighbor_rows(plan, point, k, NULL) WHERE distance <= knn._with_tolerance(radius);
        RETURN;
    END IF;
    asked := knn._for_query(plan, point);
    plan := asked.plan;
    IF (plan.options).is_stored THEN
        IF radius IS NULL THEN  -- it finds only the k nearest
            nearest := knn._run_stored_plan(plan, asked.point);
            IF nearest.neighbors IS NOT NULL THEN
                RETURN QUERY SELECT * FROM knn._listed_neighbors(nearest.neighbors, nearest.exact);
                RETURN;
            END IF;
        END IF;
        plan := knn._planned_anew(plan);
    END IF;
    options := plan.options;
    options.radius := radius;
    data_sql := knn._data_sql(plan.description -> 'columns');
    -- An index search reads the data of a few rows as it goes. Many would not fit one array, and a scan, as of
    -- the tail, would read all.
    options.data_sql := CASE WHEN options.k <= 50 AND (options.tail <> '{}') IS NOT TRUE THEN data_sql END;
    nearest := knn._nearest(plan.space, asked.point, options, plan.index);
    IF nearest.exact OR options.data_sql IS NULL THEN
        RETURN QUERY EXECUTE format(
            'SELECT ordinality::int, id, target, distance, (SELECT %s FROM %s AS stored WHERE ctid = neighbor.row_ctid), $2 '
            'FROM unnest($1) WITH ORDINALITY AS neighbor', data_sql, (plan.space).relation)
        USING nearest.neighbors, nearest.exact;
    ELSE
        RETURN QUERY SELECT * FROM knn._listed_neighbors(nearest.neighbors, nearest.exact);
    END IF;
END $$;

-- The rows that vote. A k that someone chose must not exceed the dataset, though under a filter or in a partition
-- any number will do.
CREATE OR REPLACE FUNCTION knn._voters(plan knn._search_plan, point knn._point, k int) RETURNS knn._candidate_row[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    voters knn._candidate_row[];
    usable bigint;
BEGIN
    IF (plan.options).is_stored THEN
        voters := (knn._run_stored_plan(plan, point)).neighbors;
        IF voters IS NOT NULL THEN
            RETURN voters;
        END IF;
        plan := knn._planned_anew(plan);
    END IF;
    voters := (knn._nearest(plan.space, point, plan.options, plan.index)).neighbors;
    k := coalesce(k, (plan.settings ->> 'k')::int);
    IF cardinality(voters) < k AND (plan.space).partition_column IS NULL THEN
        usable := (SELECT coalesce(sum(count), 0) FROM unnest(voters));
        IF usable < k AND NOT (plan.options).has_filter AND NOT row_security_active((plan.space).relation) THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('k is %s, but dataset %L has only %s usable rows', k, (plan.space).dataset, usable),
                HINT = 'Lower k or add rows.';
        END IF;
    END IF;
    RETURN voters;
END $$;

-- The space to vote in. Classes are balanced within the query's partition.
CREATE OR REPLACE FUNCTION knn._voting_space(plan knn._search_plan, point knn._point) RETURNS knn._space LANGUAGE plpgsql STABLE AS $$
DECLARE
    space knn._space := plan.space;
BEGIN
    IF space.partition_column IS NOT NULL AND plan.settings ->> 'class_weight' = 'balanced' THEN
        space.relation := format('(SELECT * FROM %s WHERE %s) AS partition', space.relation,
                                 knn._in_partitions_sql(space.relation, space.partition_column, ARRAY[point.partition_key]));
    END IF;
    RETURN space;
END $$;

-- A call of knn.predict, or of knn.predict_value, which `needs_number`. Null for a null query.
CREATE OR REPLACE FUNCTION knn._predict(dataset text, query anyelement, k int, filter jsonb, exact boolean, changes jsonb, needs_number boolean)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    fast record;
    has_failed boolean;
    plan knn._search_plan;
    asked record;
BEGIN
    IF filter IS NULL AND changes IS NULL THEN
        fast := knn._fast_search(dataset, query, k, true, exact);
        IF fast.neighbors IS NOT NULL AND (NOT needs_number OR (fast.space).target ->> 'type' IN ('integer', 'float')) THEN
            RETURN knn._vote(fast.space, fast.settings, fast.neighbors, fast.options);
        END IF;
        has_failed := fast.has_searched;
    END IF;
    plan := knn._plan_call(dataset, k, filter, exact, changes, voting => true, is_general => has_failed);
    IF needs_number AND (plan.space).target ->> 'type' NOT IN ('integer', 'float') THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('The target of dataset %L is not a number', dataset),
            HINT = 'Use knn.predict, which returns the label as text.';
    END IF;
    asked := knn._for_query(plan, knn._query_point(plan.space, query));
    RETURN CASE WHEN (asked.point).numbers IS NOT NULL THEN knn._vote(
        knn._voting_space(asked.plan, asked.point), plan.settings, knn._voters(asked.plan, asked.point, k), plan.options) END;
END $$;
