DROP FUNCTION IF EXISTS knn._with_all_ties(knn._space, knn._point, float8[], knn._ask, knn._hit[], text);
