-- The batch search that the Python client calls.

-- `queries` has an object for each query, and `vectors` the vector features of one query after another.
-- `trial` names a trial index by its `id`, and gives the `rows`, `k` and `ef_search` to use it with.
CREATE OR REPLACE FUNCTION knn._search(description jsonb, queries jsonb, vectors @vector@.vector[], leave_out text[], k int,
                            radius float8, filter jsonb, exact boolean, voting boolean, trial jsonb)
RETURNS TABLE (query int, id text, target text, distance float8, count bigint)
LANGUAGE plpgsql STABLE SET jit = off SET extra_float_digits = 1 SET DateStyle = ISO AS $$
DECLARE
    trial_index knn._indexes;
    plan knn._search_plan;
    options knn._search_options;
    per_query int := cardinality(vectors) / greatest(jsonb_array_length(queries), 1);
    asked record;
    own knn._search_plan;
    neighbor knn._candidate_row;
BEGIN
    IF trial IS NOT NULL THEN
        trial_index := (SELECT jsonb_populate_record(i, trial) FROM knn._indexes i WHERE i.id = (trial ->> 'id')::bigint);
    END IF;
    plan := knn._plan_search(description, k, filter, exact, voting, trial_index);
    options := plan.options;
    options.radius := radius;
    options.needs_float64 := true;
    options.target_sql := coalesce(knn._value_sql((plan.space).target), options.target_sql);
    plan.options := options;
    FOR n IN 0 .. jsonb_array_length(queries) - 1 LOOP
        query := n;
        asked := knn._for_query(plan, knn._encode_query(plan.space, queries -> n, vectors[n * per_query + 1 : (n + 1) * per_query]));
        own := asked.plan;
        FOREACH neighbor IN ARRAY (knn._nearest(own.space, asked.point, knn._leaving_out(own.space, own.options, leave_out[n + 1]),
                                                own.index)).neighbors LOOP
            id := CASE WHEN NOT options.shares_ties THEN neighbor.id END;
            target := neighbor.target;
            distance := neighbor.distance;
            count := neighbor.count;
            RETURN NEXT;
        END LOOP;
    END LOOP;
END $$;
