-- The plan for a partial query: one that is compared on only some features. No encoding or index is for their space, so it scans.

-- False for a query that is plainly complete.
CREATE OR REPLACE FUNCTION knn._may_be_partial(description jsonb, point knn._point) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN knn._has_gaps(point) OR description ? 'compared' OR description @? '$.options.text' AND knn._has_zero_vector(point.vectors);

-- The plan and the point without the features that its nulls leave out.
CREATE OR REPLACE FUNCTION knn._for_query(INOUT plan knn._search_plan, INOUT point knn._point) LANGUAGE plpgsql STABLE AS $$
DECLARE
    gaps text[];
    seldom_missing text[];
    pattern jsonb;
BEGIN
    IF point.numbers IS NULL OR knn._may_be_partial(plan.description, point) IS NOT TRUE THEN
        RETURN;
    END IF;
    gaps := knn._gaps(plan.space, point);
    IF plan.description -> 'fit' ? 'private_scaling' AND NOT plan.description ? 'seldom_missing' AND gaps <> '{}' THEN
        EXECUTE format('SELECT %s($1)', knn._owner_function((plan.description ->> 'uuid')::uuid)) INTO seldom_missing USING gaps;
    ELSE
        seldom_missing := knn._seldom_missing(plan.description, gaps);
    END IF;
    IF seldom_missing = '{}' AND NOT plan.description ? 'compared' THEN
        RETURN;
    END IF;
    pattern := knn._compared_features(plan.space, gaps, seldom_missing);
    IF seldom_missing = '{}' THEN
        plan.description := plan.description || pattern;
        RETURN;
    END IF;
    point := knn._narrowed_point(plan.space, point, pattern -> 'compared', '[]');
    plan := knn._planned_anew(plan, pattern);
END $$;
