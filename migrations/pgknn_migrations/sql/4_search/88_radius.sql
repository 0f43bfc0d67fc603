-- Listing the rows within a distance.

-- The rows within `radius`, or tied with it: all of them, or the nearest k.
CREATE OR REPLACE FUNCTION knn._neighbor_rows_within(plan knn._search_plan, point knn._point, k int, radius float8)
RETURNS SETOF knn.neighbor LANGUAGE plpgsql STABLE AS $$
DECLARE
    options knn._search_options;
BEGIN
    IF NOT (radius >= 0 AND radius < 'Infinity') THEN  -- NaN is above every number
        RAISE invalid_parameter_value USING
            MESSAGE = format('radius is %s in a search of dataset %L', radius, (plan.space).dataset),
            HINT = 'Give a finite number of at least 0.';
    END IF;
    radius := least(radius, 1e300);  -- which leaves room for the tolerance
    IF k IS NOT NULL THEN
        RETURN QUERY SELECT * FROM knn._neighbor_rows(plan, point) WHERE distance <= knn._with_tolerance(radius);
        RETURN;
    ELSIF (plan.options).is_stored THEN  -- a stored plan finds only the k nearest
        plan := knn._planned_anew(plan);
    END IF;
    options := plan.options;
    options.radius := radius;
    plan.options := options;
    RETURN QUERY SELECT * FROM knn._neighbor_rows(plan, point);
END $$;
