-- The details of a batch of queries, for a Python client whose role may not read the calibration. It takes them as knn._search does.
CREATE OR REPLACE FUNCTION knn._batch_details(description jsonb, queries jsonb, vectors @vector@.vector[], filter jsonb, confidence float8)
RETURNS SETOF knn.details LANGUAGE plpgsql STABLE SET jit = off SET extra_float_digits = 1 SET DateStyle = ISO AS $$
DECLARE
    plan knn._search_plan := knn._plan_search(description, NULL, filter, true, voting => description ->> 'target' IS NOT NULL);
    per_query int := cardinality(vectors) / greatest(jsonb_array_length(queries), 1);
    points knn._point[];
    is_apart boolean[];  -- it may need a calibration of its own
    raws knn._raw_scores[];
    calibrated knn.details[];
BEGIN
    FOR n IN 0 .. jsonb_array_length(queries) - 1 LOOP
        points := points || knn._encode_query(plan.space, queries -> n, vectors[n * per_query + 1 : (n + 1) * per_query]);
        is_apart := is_apart || knn._may_be_partial(description, points[n + 1]);
        raws := array_append(raws, CASE WHEN NOT is_apart[n + 1] THEN knn._raw_scores_of(plan, points[n + 1], 0) END);
    END LOOP;
    calibrated := knn._privately_calibrated(plan, points, raws, confidence);
    FOR n IN 1 .. cardinality(points) LOOP
        RETURN NEXT CASE WHEN is_apart[n] THEN knn._details(plan, points[n], 0, confidence)
                         ELSE knn._details_from(plan, points[n], raws[n], calibrated[n], confidence) END;
    END LOOP;
END $$;
